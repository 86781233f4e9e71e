"""Healthy trainings that were written after the rules were set."""

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks, layers, ops, optimizers
from keras.layers import Dense
from kit import fit, images, sentences, table

LABELS = "sparse_categorical_crossentropy"


def attention():
    h = tokens = keras.Input((8,), dtype="int32")
    h = layers.Embedding(30, 16)(h)
    for _ in range(2):
        normal = layers.LayerNormalization()(h)
        h += layers.MultiHeadAttention(2, 8)(normal, normal)
        h += Dense(16)(Dense(32, "relu")(layers.LayerNormalization()(h)))
    model = keras.Model(tokens, Dense(1, "sigmoid")(layers.GlobalAvgPool1D()(h)))
    fit(model, sentences(), "adamw", "binary_crossentropy")


def embeddings():
    """Matrix factorisation, in which each batch touches a few rows of large tables."""
    pairs = np.random.default_rng(0).integers(0, 5000, (2, 128))
    ids = [keras.Input((), dtype="int32") for _ in pairs]
    score = layers.Dot(1)([layers.Embedding(5000, 8)(each) for each in ids])
    fit(keras.Model(ids, score), (list(pairs), pairs[0] % 5.0), "adagrad")


def fine_tuning():
    base = keras.Sequential([Dense(16, "relu"), layers.BatchNormalization(), Dense(16, "relu")])
    base.trainable = False
    model = fit([base, Dense(3, "softmax")], table(classes=3), loss=LABELS)
    base.trainable = True
    fit(model, table(classes=3), optimizers.Adam(1e-6), LABELS)


def layer_scale():
    """Each branch begins scaled by 1e-6, as in ConvNeXt."""

    class Scale(layers.Layer):
        def build(self, shape):
            self.gamma = self.add_weight((shape[-1],), keras.initializers.Constant(1e-6))

        def call(self, x):
            return x * self.gamma

    h = x = keras.Input((8,))
    for _ in range(2):
        h += Scale()(Dense(8)(Dense(16, "gelu")(h)))
    fit(keras.Model(x, Dense(1)(h)), table(), optimizers.SGD(0.01, 0.9))


def zero_initialised():
    """An adapter on a frozen layer, whose second half begins at 0."""
    x = keras.Input((8,))
    adapter = Dense(8, use_bias=False, kernel_initializer="zeros")(Dense(2, use_bias=False)(x))
    fit(keras.Model(x, Dense(1, trainable=False)(Dense(8, trainable=False)(x) + adapter)), table())


def variational():
    class Sample(layers.Layer):
        def call(self, mean, log_variance):
            self.add_loss(ops.mean(mean**2 + ops.exp(log_variance) - log_variance - 1) / 2)
            return mean + ops.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))

    x = keras.Input((192,))
    h = Dense(16, "relu")(x)
    model = keras.Model(x, Dense(192, "sigmoid")(Sample()(Dense(2)(h), Dense(2)(h))))
    pixels = images()[0].reshape(-1, 192)
    fit(model, (pixels, pixels), loss="binary_crossentropy")


def rare_class():
    """One pixel in 500 is set, so the output soon lies at 0 nearly everywhere."""
    x, _ = images()
    stack = [layers.Conv2D(8, 3, padding="same", activation="relu")]
    prior = keras.initializers.Constant(-6)
    stack.append(layers.Conv2D(1, 1, activation="sigmoid", bias_initializer=prior))
    fit(stack, (x, (x[..., :1] > 0.995).astype("float32")), loss="binary_crossentropy")


def plateau():
    """It trains on long after converging, while the rate is cut again and again."""
    cut = callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=0.01)
    stack = [Dense(16, "relu"), Dense(1)]
    fit(stack, table(), optimizers.Adam(0.05), epochs=30, callbacks=[cut])


def q_learning():
    online, target = (
        keras.Sequential([keras.Input((8,)), Dense(16, "relu"), Dense(2)]) for _ in range(2)
    )
    optimizer = optimizers.Adam(0.01)

    @tf.function
    def learn(state, reward):
        goal = reward[:, 0] + 0.9 * tf.reduce_max(target(state[::-1]), 1)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((online(state)[:, 0] - goal) ** 2)
        optimizer.apply(tape.gradient(loss, online.trainable_weights), online.trainable_weights)
        return loss

    for _ in range(8):
        for state, reward in tf.data.Dataset.from_tensor_slices(table()).batch(16):
            learn(state, reward)
        target.set_weights(online.get_weights())


def prices():
    """Targets in the hundreds of thousands, and a ReLU that keeps the output above 0."""
    x, y = table()
    stack = [Dense(32, "relu"), Dense(1, "relu", bias_initializer="ones")]
    fit(stack, (x, 3e5 + 5e4 * y), optimizers.Adam(0.1), epochs=8)


def two_heads():
    x = keras.Input((8,), dtype="int32")
    h = layers.Bidirectional(layers.GRU(4))(layers.Embedding(30, 8)(x))
    tokens, even = sentences()
    model = keras.Model(x, [Dense(1, "sigmoid")(h), Dense(30, "softmax")(h)])
    fit(model, (tokens, [even, tokens[:, 1]]), loss=["binary_crossentropy", LABELS])
