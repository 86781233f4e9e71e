"""Writes a benchmark's input. Runs under TensorFlow. Usage: write.py WORKLOAD FOLDER"""

import sys

import tensorflow as tf


def dump_network(
    folder,
    *,
    steps,
    layers=24,
    width=16,
    mode="FULL_HEALTH",
    eager=False,
    nan_at=-1,
    seed=0,
    clipped_layer=-1,
    masked=False,
):
    """The network of examples/programs/big_dump.py, in other sizes and modes."""
    tf.random.set_seed(seed)
    weights = [
        tf.Variable(tf.random.normal([width, width], stddev=1 / width)) for _ in range(layers)
    ]
    x = tf.random.normal([max(8, width // 2), width])
    poisoned = x * float("nan")
    mask = tf.constant([0.0] * (width - 1) + [float("-inf")])
    tf.debugging.experimental.enable_dump_debug_info(folder, mode, circular_buffer_size=-1)

    def train_step(x):
        with tf.GradientTape() as tape:
            h = x
            for number, w in enumerate(weights):
                with tf.name_scope(f"layer_{number}"):
                    h = tf.tanh(h @ w) + h * 0.5
                    if masked and number % 6 == 0:
                        h = tf.nn.softmax(h + mask)
                    if number == clipped_layer:
                        h = tf.minimum(h, 0.1)
            loss = tf.reduce_mean(tf.square(h - x))
        for w, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            w.assign_sub(0.01 * gradient)
        return loss

    run_step = train_step if eager else tf.function(train_step)
    for step in range(steps):
        run_step(poisoned if step == nan_at else x)
    tf.debugging.experimental.disable_dump_debug_info()


def dump_eager_fit(folder, *, steps):
    """Keras's fit, run eagerly, on batches that all differ in size and length."""
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            *(tf.keras.Input((None,), dtype="int32"), layers.Embedding(50, 8)),
            *(layers.Conv1D(8, 3, activation="relu"), layers.BatchNormalization()),
            *(layers.GlobalMaxPooling1D(), layers.Dropout(0.2), layers.Dense(3, "softmax")),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["acc"], run_eagerly=True)

    def batch(step):
        words = tf.random.uniform([2 + step % 17, 4 + step % 23], 0, 50, tf.int32)
        return words, words[:, 0] % 3

    batches = tf.data.Dataset.range(steps).map(batch)
    tf.debugging.experimental.enable_dump_debug_info(folder, "FULL_HEALTH", circular_buffer_size=-1)
    model.fit(batches, shuffle=False, verbose=0)
    tf.debugging.experimental.disable_dump_debug_info()


def fit_network(folder, *, steps):
    """For `record` to run, which is told the folder itself."""
    dense = [tf.keras.layers.Dense(16, "tanh") for _ in range(4)]
    model = tf.keras.Sequential([tf.keras.Input((16,)), *dense])
    model.compile("sgd", "mse")
    rows = tf.random.normal([800, 16])
    model.fit(rows, rows, batch_size=8, epochs=steps // 100, verbose=0)


def trace_session(folder, *, steps, nodes, varying=False):
    """If `varying`, no two steps have one batch size, and the width grows with every 50 ops."""
    v1 = tf.compat.v1
    v1.disable_eager_execution()
    h = x = features = v1.placeholder(tf.float32, [None if varying else 8, 16])
    for number in range(nodes // 2):
        with tf.name_scope(f"layer_{number}"):
            h = tf.tanh(h * x)
            if varying and number % 25 == 0:
                h = x = tf.pad(h, [[0, 0], [0, 1]])
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
    with v1.Session(config=config) as session, v1.summary.FileWriter(folder) as writer:
        for step in range(steps):
            metadata = v1.RunMetadata()
            batch = [[0.5] * 16] * (8 + step if varying else 8)
            session.run(h, {features: batch}, options=options, run_metadata=metadata)
            writer.add_run_metadata(metadata, f"step_{step}", step)


def capture_training(folder, *, steps, layers=24, width=16):
    """Profiles Keras's fit, fed by tf.data. Its ops are tiny, so it has many events a second."""
    dense = [tf.keras.layers.Dense(width, "relu") for _ in range(layers)]
    model = tf.keras.Sequential([tf.keras.Input((width,)), *dense])
    model.compile("adam", "mse", jit_compile=False)
    rows = tf.data.Dataset.from_tensor_slices(tf.random.normal([64, width])).repeat()
    batches = rows.map(lambda x: (x, x)).batch(32).prefetch(1)
    board = tf.keras.callbacks.TensorBoard(folder, profile_batch=(2, steps + 1), write_graph=False)
    model.fit(batches, steps_per_epoch=steps + 1, callbacks=[board], verbose=0)


WORKLOADS = {
    "capture": lambda folder: capture_training(folder, steps=1030),
    "eager": lambda folder: dump_network(folder, steps=55, eager=True),
    "eager_keras": lambda folder: dump_eager_fit(folder, steps=500),
    "eager_mask": lambda folder: dump_network(folder, steps=10, eager=True, masked=True),
    "short_fit": lambda folder: fit_network(folder, steps=2000),
    "long_fit": lambda folder: fit_network(folder, steps=20_000),
    "values": lambda folder: dump_network(folder, steps=90, width=128, mode="FULL_TENSOR"),
    "nightly": lambda folder: dump_network(folder, steps=63),
    "all_nan": lambda folder: dump_network(folder, steps=3000, nan_at=10),
    "healthy": lambda folder: dump_network(folder, steps=3000),
    "late_nan": lambda folder: dump_network(folder, steps=3000, nan_at=2990),
    "other_seed": lambda folder: dump_network(folder, steps=3000, seed=1),
    "shorter": lambda folder: dump_network(folder, steps=2900),
    "edited": lambda folder: dump_network(folder, steps=3000, clipped_layer=3),
    "wide_graph": lambda folder: dump_network(folder, steps=12, layers=1340, nan_at=10),
    "wide_profile": lambda folder: trace_session(folder, steps=8, nodes=20_000),
    "wide_profile_again": lambda folder: trace_session(folder, steps=8, nodes=20_000),
    "run_metadata": lambda folder: trace_session(folder, steps=20, nodes=5000),
    "varying_batch": lambda folder: trace_session(folder, steps=200, nodes=5000, varying=True),
}

if __name__ == "__main__":
    WORKLOADS[sys.argv[1]](sys.argv[2])
