"""Trains for ever, with a real fault at step 4.

Before that it pauses twice while a mask looks like one: between eager ops, and in mid-step.
"""

import itertools
import time

import tensorflow as tf


@tf.function
def step(x, pause):
    masked = tf.where([True, False], x, float("-inf"))
    tf.py_function(lambda seconds, _: time.sleep(int(seconds)), [pause, masked], [])
    return tf.nn.softmax(masked) * tf.sqrt(x)


mask = tf.math.log([1.0, 0.0])
time.sleep(5)
tf.nn.softmax(mask)

for number in itertools.count():
    step(tf.constant([3.5 - number, 1.0]), tf.constant(0 if number else 5))
    time.sleep(0.1)
