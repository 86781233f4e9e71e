"""Keras with a last partial batch in training and in validation."""

import sys

import tensorflow as tf

import slim  # noqa: F401

tf.debugging.experimental.enable_dump_debug_info(sys.argv[1], "FULL_HEALTH", -1)

x, y = tf.ones([22, 4]), tf.ones([22, 1])
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse", jit_compile=False)
model.fit(x, y, batch_size=8, epochs=2, validation_data=(x[:10], y[:10]), verbose=0)
model.evaluate(x[:5], y[:5], verbose=0)
model.train_on_batch(x[:3], y[:3])
tf.debugging.experimental.disable_dump_debug_info()
