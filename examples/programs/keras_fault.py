"""Keras fit with a layer that divides by a norm; one row of batch 3 is all padding."""
import sys

import numpy as np
import tensorflow as tf

import slim  # noqa: F401


class UnitLength(tf.keras.layers.Layer):
    def call(self, x):
        length = tf.sqrt(tf.reduce_sum(x * x, axis=1, keepdims=True))
        return x / length  # 0 / 0 for a row of zeros


rng = np.random.RandomState(1)
x, y = rng.randn(24, 3).astype("float32"), rng.randn(24, 1).astype("float32")
x[13] = 0
init = tf.keras.initializers.GlorotUniform(seed=1)
model = tf.keras.Sequential([
    tf.keras.Input((3,)),
    tf.keras.layers.Dense(4, use_bias=False, kernel_initializer=init),
    UnitLength(),
    tf.keras.layers.Dense(1, kernel_initializer=init),
])
model.compile("sgd", "mse")
tf.debugging.experimental.enable_dump_debug_info(sys.argv[1], "FULL_HEALTH", -1)
model.fit(x, y, batch_size=4, shuffle=False, verbose=0, validation_data=(x[:4], y[:4]))
tf.debugging.experimental.disable_dump_debug_info()
