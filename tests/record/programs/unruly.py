"""Keeps a dump of its own, uses threads, workers and alarms, and ends from a SIGTERM handler."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

if __name__ == "__main__":
    older = ThreadPoolExecutor(1)
    older.submit(int).result()

    import tensorflow as tf

    @tf.function
    def step(x):
        return tf.tanh(x)

    tf.debugging.experimental.enable_dump_debug_info("own", "SHAPE")
    step(tf.constant(1.0))
    tf.debugging.experimental.disable_dump_debug_info()

    older.submit(lambda: tf.sin(tf.constant(1.0))).result()
    newer = threading.Thread(target=lambda: tf.cos(tf.constant(1.0)))
    newer.start()
    newer.join()

    def time_out(*_):
        raise TimeoutError

    def ring_in_the_recorder(frame, *_):
        if frame.f_code.co_name in ("on_op", "_plan"):
            signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, time_out)
    one = tf.constant(1.0)
    traced = tf.function(tf.abs).get_concrete_function(one)
    for action in (tf.negative, traced):
        try:
            sys.setprofile(ring_in_the_recorder)
            action(one)
        except TimeoutError:
            print("timed out", flush=True)

    tf.exp(1.0)
    if not (child := os.fork()):
        ctypes.CDLL(None).exit(0)  # Flushes C's buffers, as any orderly end does.
    os.waitpid(child, 0)
    worker = multiprocessing.get_context("spawn").Process(target=sys.exit, args=[5])
    worker.start()
    worker.join()
    print("worker", worker.exitcode, flush=True)

    tf.cast(tf.constant(1.0), tf.dtypes.experimental.float8_e5m2)
    signal.signal(signal.SIGTERM, lambda *_: (tf.math.log(-1.0), os._exit(7)))
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait()
