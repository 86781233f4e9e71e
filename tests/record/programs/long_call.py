"""Goes NaN in a call that never returns."""

import os
import signal

import tensorflow as tf


@tf.function
def step(x, queue):
    root = tf.sqrt(x)
    tf.print(os.getpid(), root, output_stream="file://" + os.environ["PROGRESS"])
    queue.dequeue()
    return root


assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
queue = tf.queue.FIFOQueue(10, tf.int32, shapes=[()])
queue.enqueue_many([[1, 2, 3]])
for value in (9.0, 4.0, 1.0, -1.0):
    step(tf.constant(value), queue)
