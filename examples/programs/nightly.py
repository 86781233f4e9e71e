"""Writes a team's log tree with Keras's callbacks. Usage: nightly.py FOLDER

Night 4 has too high a learning rate. From night 6 on, the input is slower. Night 8 diverges, and
has no capture. The experiment is the same model, and is no night.
"""
import os
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import api as hp
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

BATCH, STEPS, HOST = 128, 12, "trainer"
random = np.random.default_rng(0)
X = random.normal(size=(BATCH * (STEPS + 4), 16)).astype("float32")
Y = (X @ random.normal(size=(16, 4))).argmax(1).astype("int32")


def train(folder, seed, learning_rate=0.01, read_seconds=0.05, profile_batch=(3, 10)):
    def read(x):
        time.sleep(read_seconds)
        return x

    def load(x, y):
        return tf.ensure_shape(tf.numpy_function(read, [x], tf.float32), x.shape), y

    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    layers = [keras.layers.Dense(32, "relu", name="hidden"), keras.layers.Dense(4, name="head")]
    model = keras.Sequential([keras.Input((16,)), *layers], name="ranker")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(learning_rate), loss)
    batches = tf.data.Dataset.from_tensor_slices((X, Y)).batch(BATCH, drop_remainder=True)
    callbacks = [
        keras.callbacks.TensorBoard(str(folder), profile_batch=profile_batch),
        hp.KerasCallback(str(folder), {"learning_rate": learning_rate}),
    ]
    model.fit(batches.take(STEPS).map(load), validation_data=batches.skip(STEPS), epochs=4, callbacks=callbacks, shuffle=False, verbose=0)


def slim_events(path):
    """Leaves out the graphs, which are most of the file, and the machine's name."""
    records = [record.numpy() for record in tf.data.TFRecordDataset(str(path))]
    words = path.name.split(".")
    path.unlink()
    with tf.io.TFRecordWriter(str(path.with_name(".".join([*words[:4], HOST, *words[-3:]])))) as writer:
        for record in records:
            if len(record) < 10_000:
                writer.write(record)


def slim_capture(path):
    """Leaves out the machine's name."""
    space = XSpace.FromString(path.read_bytes())
    space.hostnames[:] = [HOST]
    path.unlink()
    path.with_name(f"{HOST}.xplane.pb").write_bytes(space.SerializeToString())


os.makedirs(sys.argv[1])
os.chdir(sys.argv[1])  # A capture records the path that it was given.
root = Path()
for night in range(1, 8):
    train(root / f"nightly/ranker/2026-06-0{night}", night, 2.0 if night == 4 else 0.01, 0.15 if night >= 6 else 0.05)
train(root / "nightly/ranker/2026-06-08", 8, learning_rate=1e9, profile_batch=0)
train(root / "experiments/low_rate", 1, learning_rate=0.001, profile_batch=0)
for path in list(root.rglob("*.tfevents.*")):
    slim_events(path)
for path in list(root.rglob("*.xplane.pb")):
    slim_capture(path)
