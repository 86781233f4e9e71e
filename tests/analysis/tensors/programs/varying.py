"""Batches of the lengths given as digits. A mask is -inf on every step, and Log from the given one."""

import sys

import tensorflow as tf

import slim  # noqa: F401

tf.debugging.experimental.enable_dump_debug_info(sys.argv[1], "FULL_HEALTH", -1)

weight = tf.Variable(1.0)


@tf.function
def train_step(x):
    mask = tf.fill(tf.shape(x), float("-inf"), name="mask")
    return tf.reduce_mean(tf.math.log(tf.maximum(x * weight, mask)))


for step, length in enumerate(sys.argv[2]):
    train_step(tf.fill([int(length)], 0.0 if step == int(sys.argv[3]) else 2.0))
tf.debugging.experimental.disable_dump_debug_info()
