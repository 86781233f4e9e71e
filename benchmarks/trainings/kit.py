"""What the trainings share: seeded data, and the usual calls of Keras."""

import keras
import numpy as np


def table(rows=128, columns=8, classes=None):
    """Features, with a target that a small network can learn."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns)).astype("float32")
    scores = x @ rng.normal(size=(columns, classes or 1)).astype("float32")
    return x, scores.argmax(1) if classes else scores / 2


def images(rows=96):
    """Noise, in which the class is the brightest channel."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, rows)
    pixels = rng.uniform(0, 0.7, (rows, 8, 8, 3)) + 0.3 * np.eye(3)[labels][:, None, None]
    return pixels.astype("float32"), labels


def sentences(rows=96):
    """Tokens below 30, padded with 0. The label tells whether the first is even."""
    rng = np.random.default_rng(0)
    tokens = rng.integers(1, 30, (rows, 8)) * (np.arange(8) < rng.integers(3, 9, (rows, 1)))
    return tokens.astype("int32"), (tokens[:, :1] % 2).astype("float32")


def fit(layers, data, optimizer="adam", loss="mse", epochs=3, batch_size=16, **options):
    """Trains a model, or a stack of layers."""
    model = keras.Sequential(layers) if isinstance(layers, list) else layers
    model.compile(optimizer, loss)
    model.fit(*data, batch_size=batch_size, epochs=epochs, shuffle=False, verbose=0, **options)
    return model
