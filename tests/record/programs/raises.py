"""Divides by zero at step 2, and raises in that same call."""

import tensorflow as tf


@tf.function
def step(x):
    ratio = (x - 2) / (x - 2)
    return tf.debugging.check_numerics(ratio, "ratio")


for number in range(5):
    step(tf.constant(float(number)))
