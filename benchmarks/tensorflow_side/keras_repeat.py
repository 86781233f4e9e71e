"""Trains a small Keras model under the profiler, unchanged or with a planted slowdown.

It prints the median seconds per step, from which the sleeping plants take their length.
"""

import argparse
import statistics
import time

import keras
import numpy as np
import tensorflow as tf

STEPS = 24
PLANTS = ["none", "wide", "input", "callback", "op"]


class Features(keras.layers.Layer):
    """A fixed projection: one op without a gradient, which does its work `repeats` times."""

    def __init__(self, inputs, outputs, repeats):
        super().__init__(name="features")
        self.outputs = outputs
        self.projection = self.add_weight(shape=(inputs, outputs * repeats), trainable=False)

    def call(self, batch):
        return tf.matmul(batch, self.projection)[:, : self.outputs]


def dense_model(plant):
    return (2048,), 256, [
        Features(2048, 384, 2 if plant == "op" else 1),
        keras.layers.Dense(384, "relu", name="embed"),
        keras.layers.Dense(2688 if plant == "wide" else 640, "relu", name="hidden"),
        keras.layers.Dense(256, "relu", name="narrow"),
    ]  # fmt: skip


def convolutional_model(plant):
    return (4096,), 64, [
        Features(4096, 1024, 2 if plant == "op" else 1),
        keras.layers.Reshape((32, 32, 1)),
        keras.layers.Conv2D(16, 3, activation="relu", name="stem"),
        keras.layers.MaxPooling2D(name="pool"),
        keras.layers.Conv2D(224 if plant == "wide" else 32, 3, activation="relu", name="hidden"),
        keras.layers.BatchNormalization(name="norm"),
        keras.layers.GlobalAveragePooling2D(name="mean"),
    ]  # fmt: skip


MODELS = {"dense": dense_model, "convolutional": convolutional_model}


def batches(shape, size, delay):
    def read(batch):
        time.sleep(delay)
        return batch

    def load(batch, labels):
        return tf.ensure_shape(tf.numpy_function(read, [batch], tf.float32), batch.shape), labels

    rng = np.random.default_rng()
    examples = (
        rng.normal(size=(size * STEPS, *shape)).astype("float32"),
        rng.integers(10, size=size * STEPS),
    )
    data = tf.data.Dataset.from_tensor_slices(examples).batch(size, drop_remainder=True)
    return data.map(load).prefetch(1), data.take(2)


def train(folder, model_name, plant, step_seconds):
    shape, size, layers = MODELS[model_name](plant)
    model = keras.Sequential(
        [keras.Input(shape), *layers, keras.layers.Dense(10, name="head")], name=model_name
    )
    model.compile(
        "adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=False
    )
    ends = []

    def end_batch(batch, logs):
        if plant == "callback":
            time.sleep(step_seconds)
        ends.append(time.perf_counter())

    # Prefetching hides one step's worth of reading, so twice that doubles the step.
    training, validation = batches(shape, size, 2 * step_seconds if plant == "input" else 0)
    callbacks = [
        keras.callbacks.TensorBoard(folder, profile_batch=(10, 19)),
        keras.callbacks.LambdaCallback(on_train_batch_end=end_batch),
    ]
    model.fit(
        training,
        validation_data=validation,
        epochs=2,
        callbacks=callbacks,
        verbose=0,
        shuffle=False,
    )
    return statistics.median(np.diff(ends))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("plant", choices=PLANTS)
    parser.add_argument(
        "--step-seconds", type=float, default=0.0, help="the unchanged model's step"
    )
    given = parser.parse_args()
    print(train(given.folder, given.model, given.plant, given.step_seconds))
