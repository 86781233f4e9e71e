"""Keras fit, for 2 steps. Usage: layers.py OUTDIR WIDTHS [MODE [BATCH]], with WIDTHS like 16,8."""

import sys

import numpy as np
import slim  # noqa: F401
import tensorflow as tf

out, widths, *options = sys.argv[1:]
mode, batch = options + ["FULL_HEALTH", "4"][len(options) :]
tf.keras.utils.set_random_seed(1)
x, y = np.random.randn(2 * int(batch), 3), np.random.randn(2 * int(batch), 1)
hidden = [tf.keras.layers.Dense(int(width), activation="relu") for width in widths.split(",")]
model = tf.keras.Sequential([tf.keras.Input((3,)), *hidden, tf.keras.layers.Dense(1)])
model.compile("adam", "mse")
tf.debugging.experimental.enable_dump_debug_info(out, mode, -1)
model.fit(x, y, batch_size=int(batch), shuffle=False, verbose=0)
tf.debugging.experimental.disable_dump_debug_info()
