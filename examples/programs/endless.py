"""Trains run after run until it is killed, for scripts/soak.py. Usage: endless.py OUTDIR

Each run has graph traces, eager ops, a function that is traced late, and an event file with its
loss and RunMetadata. Every other run turns to NaN. Nothing is flushed before a run ends, so files
grow unevenly.
"""
import itertools
import os
import sys
import time

import tensorflow as tf

import slim  # noqa: F401

STEPS = 150


def train(folder, is_broken):
    writer = tf.debugging.experimental.enable_dump_debug_info(
        folder, tensor_debug_mode="FULL_HEALTH", circular_buffer_size=-1)
    summaries = tf.summary.create_file_writer(os.path.join(folder, "train"))
    weights = [tf.Variable(tf.random.normal([8, 8], stddev=0.3)) for _ in range(4)]
    x = tf.random.normal([4, 8])

    def loss_of(offset):
        h = x
        for w in weights:
            h = tf.tanh(h @ w)
        return tf.math.log(tf.reduce_mean(tf.square(h - x)) + offset)

    @tf.function
    def train_step(offset):
        with tf.GradientTape() as tape:
            loss = loss_of(offset)
        for w, g in zip(weights, tape.gradient(loss, weights)):
            w.assign_sub(0.01 * g)
        return loss

    evaluate = tf.function(loss_of)
    for step in range(STEPS):
        offset = tf.constant(-99.0 if is_broken and step > 100 else 1.0)
        loss = tf.abs(train_step(offset))
        with summaries.as_default():
            tf.summary.scalar("loss", loss, step=step)
        if step % 40 == 39:
            tf.summary.trace_on(graph=True)
            evaluate(offset)
            with summaries.as_default():
                tf.summary.trace_export("evaluate", step=step)
        time.sleep(0.1)
    writer.FlushNonExecutionFiles()
    writer.FlushExecutionFiles()
    tf.debugging.experimental.disable_dump_debug_info()


for number in itertools.count():
    train(os.path.join(sys.argv[1], f"run_{number}"), is_broken=number % 2 == 0)
