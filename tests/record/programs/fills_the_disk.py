"""Makes a NaN, dumps far more than 4 MB, and then needs room of its own.

An argument is a limit on file size.
"""

import resource
import sys
import tempfile

import tensorflow as tf


@tf.function
def step(x):
    for _ in tf.range(100):
        x = tf.sin(x) * 2
    return x


@tf.function
def evaluate(x):
    if x > 0:  # AutoGraph writes the converted code to TMPDIR.
        x *= 2
    return x


step(tf.math.log(-1.0))
for limit in map(int, sys.argv[1:]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
for _ in range(300):
    step(tf.constant(1.0))
with tempfile.TemporaryFile() as checkpoint:
    checkpoint.write(bytes(500_000))
print(float(evaluate(tf.constant(1.0))))
