"""RunMetadata of a Session with default names. Usage: session.py OUTDIR WIDTHS [graphs]"""

import itertools
import pathlib
import sys

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
out = pathlib.Path(sys.argv[1])
widths = [3, *map(int, sys.argv[2].split(",")), 1]
x = h = tf.placeholder(tf.float32, [4, 3])
for shape in itertools.pairwise(widths):
    h = tf.tanh(tf.matmul(h, tf.Variable(tf.random.normal(shape))))
train = tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(tf.square(h)))
options = tf.RunOptions(trace_level=3, output_partition_graphs="graphs" in sys.argv)
out.mkdir(parents=True)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    metadata = tf.RunMetadata()
    session.run(train, {x: np.ones((4, 3))}, options, metadata)
    (out / "step_0.pb").write_bytes(metadata.SerializeToString())
