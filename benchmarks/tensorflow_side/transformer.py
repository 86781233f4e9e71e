"""Trains a small text transformer, and writes down when each epoch ended.

Usage: transformer.py RESULT STEPS plain|xla
"""

import json
import resource
import sys
import time
from pathlib import Path

import keras
import numpy as np
from keras import layers

BATCH, STEPS_IN_AN_EPOCH = 32, 50

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.integers(1, 1000, (BATCH * STEPS_IN_AN_EPOCH, 32))
y = rng.integers(0, 4, len(x))
words = keras.Input((32,), dtype="int32")
h = layers.Embedding(1000, 64)(words)
for _ in range(2):
    h = layers.LayerNormalization()(h + layers.MultiHeadAttention(4, 16, dropout=0.1)(h, h))
    h = layers.LayerNormalization()(h + layers.Dense(64)(layers.Dense(128, activation="gelu")(h)))
classes = layers.Dense(4, activation="softmax")(layers.GlobalAveragePooling1D()(h))
model = keras.Model(words, classes)
is_compiled = sys.argv[3] == "xla"
model.compile(
    "adam", "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=is_compiled
)

marks = []
mark = keras.callbacks.LambdaCallback(
    on_epoch_end=lambda *_: marks.append((time.time(), time.process_time()))
)
epochs = int(sys.argv[2]) // STEPS_IN_AN_EPOCH
history = model.fit(x, y, batch_size=BATCH, epochs=epochs, verbose=0, callbacks=[mark]).history
result = {
    "marks": marks,
    "steps_between_marks": STEPS_IN_AN_EPOCH,
    "losses": history["loss"],
    "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
}
Path(sys.argv[1]).write_text(json.dumps(result))
