"""Takes 30 healthy steps."""

import tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(1)


@tf.function
def step(x):
    return tf.tanh(tf.matmul(x, x, name="square")), tf.exp(tf.cast(x, tf.float64))


for _ in range(30):
    step(tf.ones([64, 64]))
print("done")
