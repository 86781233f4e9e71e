"""Faulty trainings that were written after the rules were set. truths.toml has the answers."""

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks, layers, ops, optimizers
from keras.layers import Dense
from kit import fit, images, sentences, table

LABELS = "sparse_categorical_crossentropy"


def infinite_ratio():
    x, y = table(640)
    ratio = x[:, :1].copy()
    ratio[590] = np.inf
    inputs = [keras.Input((8,), name="basics"), keras.Input((1,), name="ratio")]
    model = keras.Model(inputs, Dense(1)(Dense(16, "tanh")(layers.Concatenate()(inputs))))
    fit(model, ([x, ratio], y))


def missing_weight():
    weights = np.ones(128, "float32")
    weights[70] = np.nan
    fit([Dense(16, "relu"), Dense(1)], table(), sample_weight=weights)


def rising_rate():
    schedule = callbacks.LearningRateScheduler(lambda epoch: 0.01 * 2**epoch)
    fit([Dense(16), Dense(1)], table(), "sgd", epochs=12, callbacks=[schedule])


def exploding_recurrence():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(96, 30, 2)).astype("float32")
    fit([layers.SimpleRNN(16, "relu"), Dense(1)], (x, 5 * x.sum((1, 2))), optimizers.SGD(0.1))


def empty_mask():
    class Pool(layers.Layer):
        def call(self, h, tokens):
            mask = ops.cast(tokens > 0, "float32")[..., None]
            return ops.sum(h * mask, 1) / ops.sum(mask, 1)  # CAUSE

    tokens, labels = sentences()
    tokens[70] = 0
    x = keras.Input((8,), dtype="int32")
    model = keras.Model(x, Dense(1, "sigmoid")(Pool(name="pool")(layers.Embedding(30, 8)(x), x)))
    fit(model, (tokens, labels), loss="binary_crossentropy")


def own_softmax():
    def naive(logits):
        return ops.exp(logits) / ops.sum(ops.exp(logits), -1, keepdims=True)  # CAUSE

    x, y = table(classes=3)
    fit([Dense(3), layers.Lambda(naive, name="naive")], (x * 60, y), loss=LABELS)


def constant_column():
    def standardise(x, y):
        return (x - tf.reduce_mean(x, 0)) / tf.math.reduce_std(x, 0), y  # CAUSE

    x, y = table()
    x[64:80, 2] = 1
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(16).map(standardise)
    fit([Dense(16, "relu"), Dense(1)], (data,), batch_size=None)


def half_precision_norm():
    keras.mixed_precision.set_global_policy("mixed_float16")

    def distance(y, p):
        return ops.sqrt(ops.sum(ops.square(ops.relu(y - p)), -1))  # CAUSE

    fit([Dense(16, "relu"), Dense(1)], table(), loss=distance)


def dead_output():
    """The targets are all negative, which a ReLU cannot give."""
    x, y = table()
    fit([Dense(16, "tanh"), Dense(1, "relu", name="out")], (x, y - 9), optimizers.Adam(0.1))


def hard_choice():
    x = keras.Input((8, 8, 3))
    scores = layers.GlobalAvgPool2D()(layers.Conv2D(4, 3, name="router")(x))
    model = keras.Model(x, Dense(3, "softmax")(ops.one_hot(ops.argmax(scores, -1), 4)))
    fit(model, images(), loss=LABELS)


def early_decay():
    rate = optimizers.schedules.PolynomialDecay(0.01, 40, end_learning_rate=0.0)
    fit([Dense(16, "relu"), Dense(1)], table(), optimizers.Adam(rate), epochs=25)


def softmax_then_logits():
    model = keras.Sequential([keras.Input((8,)), Dense(3, "softmax", name="head")])
    optimizer = optimizers.Adam(0.01)

    @tf.function
    def classify(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    for x, y in tf.data.Dataset.from_tensor_slices(table(classes=3)).batch(16).repeat(2):
        classify(x, y)
