"""Eager training with a guarded logarithm, and a distance whose gradient fails in step 4."""
import sys

import tensorflow as tf

import slim  # noqa: F401

centre = tf.Variable([1.0, 2.0])
counts = tf.constant([0.0, 3.0])
points = [tf.constant([3.0 + step, 1.0]) for step in range(7)]
tf.debugging.experimental.enable_dump_debug_info(sys.argv[1], "FULL_HEALTH", -1)
for step, point in enumerate(points):
    weights = tf.maximum(tf.math.log(counts), 0.5)  # harmless -inf, on every step
    if step == 4:
        point = tf.constant(centre.numpy())
    with tf.GradientTape() as tape:
        distance = tf.sqrt(tf.reduce_sum(weights * tf.square(point - centre)))  # 0 in step 4
    centre.assign_sub(0.1 * tape.gradient(distance, centre))
tf.debugging.experimental.disable_dump_debug_info()
