"""A loop of identical blocks. Usage: blocks.py OUTDIR DEPTH [MODE [graph|eager [SCALE]]]"""

import sys

import numpy as np
import slim  # noqa: F401
import tensorflow as tf

out, depth, *options = sys.argv[1:]
mode, style, scale = options + ["FULL_HEALTH", "graph", "1"][len(options) :]
rng = np.random.RandomState(3)
x = tf.constant(rng.randn(2, 4), tf.float32)
head = tf.Variable(rng.randn(4, 1), dtype=tf.float32)
blocks = [tf.Variable(rng.randn(4, 4) / 2, dtype=tf.float32) for _ in range(int(depth))]


def step(h):
    with tf.GradientTape() as tape:
        for w in blocks:
            h = h + tf.tanh(tf.matmul(h, w))
        h = tf.nn.softmax(h) * float(scale)
        loss = tf.reduce_mean(tf.square(tf.matmul(h, head)))
    weights = [head, *blocks]
    for w, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
        w.assign_sub(0.1 * gradient)
    return loss


run = tf.function(step) if style == "graph" else step
tf.debugging.experimental.enable_dump_debug_info(out, mode, -1)
for _ in range(3):
    run(x)
tf.debugging.experimental.disable_dump_debug_info()
