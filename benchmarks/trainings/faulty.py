"""Faulty trainings that were at hand when the rules were set. truths.toml has the answers."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops, optimizers
from keras.layers import Dense
from kit import fit, images, table

LABELS = "sparse_categorical_crossentropy"


def missing_target():
    x, y = table()
    y[100] = np.nan
    fit([Dense(16, "relu"), Dense(1)], (x, y))


def unscaled_features():
    x, y = table()
    fit([Dense(16, "relu"), Dense(1)], (x * 1e3, y), "sgd")


def distance():
    class Length(layers.Layer):
        def call(self, x):
            return ops.sqrt(ops.sum(x * x, -1, keepdims=True))  # CAUSE

    fit([Dense(2, "relu"), Length(name="length"), Dense(1)], table())


def masked_root():
    def overlap(y, p):
        return ops.mean(ops.where(p > 0, -y * p * ops.sqrt(p), 0.0))  # CAUSE

    x, y = table()
    fit(
        [Dense(8, "tanh"), Dense(1, "softplus"), layers.Lambda(lambda p: p - 0.5)],
        (x, y),
        loss=overlap,
    )


def softmax_twice():
    stack = [Dense(16, "relu"), Dense(3, "softmax", name="head"), layers.Softmax()]
    fit(stack, table(classes=3), loss=LABELS)


def softmax_of_one():
    x, _ = table()
    fit([Dense(8, "relu"), Dense(1, "softmax", name="head")], (x, x[:, :1] > 0), "sgd")


def raw_pixels():
    x, y = images()
    stack = [layers.Flatten(), Dense(16, "tanh", name="squash"), Dense(3, "softmax")]
    fit(stack, (x * 255, y), loss=LABELS)


def negative_bias():
    dead = layers.Conv2D(
        8, 3, activation="relu", bias_initializer=keras.initializers.Constant(-5), name="conv"
    )
    fit([dead, layers.Flatten(), Dense(3, "softmax")], images(), loss=LABELS)


def rounding():
    fit([Dense(8, name="encoder"), layers.Lambda(ops.sign), Dense(1)], table())


def forgotten_update():
    model = keras.Sequential([keras.Input((8,)), Dense(16, "relu"), Dense(1)])

    @tf.function
    def forgetful(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        tape.gradient(loss, model.trainable_weights)
        return loss

    for x, y in tf.data.Dataset.from_tensor_slices(table()).batch(16).repeat(3):
        forgetful(x, y)


def tiny_rate():
    fit([Dense(16, "relu"), Dense(1)], table(), optimizers.Adam(1e-9))


def small_weights():
    small = keras.initializers.RandomNormal(stddev=0.01)
    stack = [Dense(16, "sigmoid", kernel_initializer=small, name=f"deep{i}") for i in range(5)]
    fit([*stack, Dense(1)], table(), "sgd")
