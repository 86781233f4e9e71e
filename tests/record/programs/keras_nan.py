"""Configures its devices, then fits a model that takes the logarithm of a negative at step 3."""

import os

os.environ["TF_NUM_INTEROP_THREADS"] = "2"

import keras
import numpy as np
import tensorflow as tf

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_visible_devices([cpu])
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
tf.config.threading.set_intra_op_parallelism_threads(1)
print(len(tf.config.list_logical_devices("CPU")), "devices")


class Logarithm(keras.layers.Layer):
    def call(self, x):
        return tf.math.log(x)


x, y = np.ones((24, 3), "float32"), np.ones((24, 1), "float32")
x[13] = -1
model = keras.Sequential([keras.Input((3,)), Logarithm(), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, y, batch_size=4, shuffle=False, verbose=0)

# TensorFlow never takes this root, so it is neither a fault nor a gap in the recording.
tf.function(lambda x: (tf.sqrt(-x), x + 1)[1])(tf.ones(2))
