"""Captures three loops, each as it should be and with a common mistake: `slow_loops.py FOLDER`."""

import sys

import keras
import numpy as np
import tensorflow as tf

STEPS = 12


def retracing(is_slow):
    weights = tf.Variable(tf.eye(64))

    @tf.function
    def step(rate):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.tanh(weights @ weights))
        weights.assign_sub(rate * tape.gradient(loss, weights))

    for number in range(STEPS):
        rate = 0.1 / (1 + number)
        step(rate if is_slow else tf.constant(rate))


def small_model():
    return keras.Sequential([keras.Input((8,)), *(keras.layers.Dense(8) for _ in range(3))])


def between_steps(is_slow):
    model, batch = small_model(), np.ones((4, 8), "float32")
    for _ in range(STEPS):
        model.predict(batch, verbose=0) if is_slow else model.predict_on_batch(batch)


def eager(is_slow):
    model, data = small_model(), np.ones((STEPS, 8), "float32")
    model.compile("adam", "mse", run_eagerly=is_slow)
    model.fit(data, data, batch_size=1, verbose=0)


for loop in (retracing, between_steps, eager):
    for speed in ("fast", "slow"):
        with tf.profiler.experimental.Profile(f"{sys.argv[1]}/{loop.__name__}_{speed}"):
            loop(is_slow=speed == "slow")
