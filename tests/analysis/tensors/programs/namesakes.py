"""Functions that are retraced, share names, or both. Each line of the loops is a case."""

import sys

import tensorflow as tf

import slim  # noqa: F401

tf.debugging.experimental.enable_dump_debug_info(sys.argv[1], "FULL_HEALTH", -1)


def scaling(factor):
    @tf.function
    def step(x):
        return x * factor

    return step


@tf.function
def step(x):
    return tf.exp(x)


class Model(tf.Module):
    def __init__(self):
        self.weight = tf.Variable(1.0)

    @tf.function
    def __call__(self, x, training=False):
        if training:
            x = tf.nn.dropout(x, 0.1)
        return x * self.weight


@tf.function
def twice(x):
    return x + 1


@tf.function
def taped(x):
    return tf.sqrt(x)


double, triple = scaling(2.0), scaling(3.0)
student, teacher = Model(), Model()
for length in (1, 2, 3, 1):
    x = tf.ones([length])
    for function in (double, triple, step):
        function(x)  # three namesakes
    twice(x)  # first line
    twice(tf.ones([7]))  # second line
    student(x, training=True)  # student trains
    teacher(x)  # teacher
    student(x)  # student predicts
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = taped(x)  # forward
    tape.gradient(y, x)  # backward
for lengths in ((2, 2), (2, 2, 1), (2, 1, 3)):
    fold = Model()
    for length in lengths:
        fold(tf.ones([length]))  # folds
tf.debugging.experimental.disable_dump_debug_info()
