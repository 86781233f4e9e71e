"""Healthy trainings of many kinds, in one process. Prints all that the program can see of each.

Usage: trainings.py KERAS CASE ..., where KERAS is keras or tf_keras.
"""

import contextlib
import gc
import hashlib
import importlib
import io
import json
import sys
import tempfile
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
keras = importlib.import_module(sys.argv[1])
layers = keras.layers
if keras.__name__ == "tf_keras":  # Or its dropout under XLA would differ from run to run.
    keras.backend.experimental.enable_tf_random_generator()
X = np.random.default_rng(0).normal(size=(44, 6)).astype("float32")
Y = X[:, :1] - X[:, 1:2]
CASES = {}
MODELS = weakref.WeakValueDictionary()


def case(function):
    CASES[function.__name__] = function
    return function


def digest(arrays):
    return hashlib.sha1(b"".join(np.asarray(each).tobytes() for each in arrays)).hexdigest()


class Witness(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_train_batch_end(self, batch, logs=None):
        self.seen.append([batch, *map(float, logs.values())])

    def on_epoch_end(self, epoch, logs=None):
        self.seen.append([epoch, *map(float, logs.values())])


def fit(name, optimizer, callbacks=(), **compiling):
    served = []

    def batches():
        for start in range(0, len(X), 4):
            served.append(start)
            yield X[start : start + 4], Y[start : start + 4]

    specs = (tf.TensorSpec([None, 6]), tf.TensorSpec([None, 1]))
    data = tf.data.Dataset.from_generator(batches, output_signature=specs).shuffle(8)
    data = data.apply(tf.data.experimental.assert_cardinality(11))
    hidden = [layers.Dense(8, "relu", name="hidden"), layers.Dropout(0.3, name="drop")]
    hidden += [layers.BatchNormalization(name="norm"), layers.Dense(1, dtype="float32", name="out")]
    model = keras.Sequential([keras.Input((6,), name="features"), *hidden], name=name)
    model.compile(optimizer, "mse", **compiling)
    MODELS[name], witness = model, Witness()
    callbacks = [witness, *callbacks]
    model.fit(data, epochs=2, validation_data=(X, Y), callbacks=callbacks, verbose=0, shuffle=False)
    witness.seen.append(model.evaluate(X, Y, batch_size=4, verbose=0))
    if name == "plain":
        with contextlib.redirect_stdout(io.StringIO()):  # It prints addresses.
            model.export("exported")
    state = [*model.get_weights(), model.optimizer.iterations.numpy()]
    return {"seen": witness.seen, "state": digest(state), "served": served}


@case
def plain():
    halve = keras.callbacks.LearningRateScheduler(lambda epoch: 0.125 / 2**epoch)
    board = keras.callbacks.TensorBoard("logs", update_freq="batch")
    return fit("plain", keras.optimizers.SGD(), [halve, board], jit_compile=False)


@case
def compiled():
    return fit("compiled", "adam", jit_compile=True, steps_per_execution=4)


@case
def scaled():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        return fit("scaled", "sgd", jit_compile=False, steps_per_execution=3)
    finally:
        keras.mixed_precision.set_global_policy("float32")


@case
def own_step():
    """It tracks a loss and its two terms, unweighted, and its last batch is short."""

    class Terms(keras.Model):
        def __init__(self):
            super().__init__(name="terms")
            self.w = self.add_weight(name="w", shape=(6, 1), initializer="ones")
            self.means = [keras.metrics.Mean(f"{each}_loss") for each in ("fit", "whole", "size")]
            self.built = True

        def train_step(self, data):
            with tf.GradientTape() as tape:
                fit, size = tf.reduce_mean((data[0] @ self.w - data[1]) ** 2), tf.norm(self.w)
                whole = fit + size
            self.optimizer.apply_gradients([(tape.gradient(whole, self.w), self.w)])
            for mean, value in zip(self.means, (fit, whole, size), strict=True):
                mean.update_state(value)
            return {mean.name: mean.result() for mean in self.means}

    model = Terms()
    model.compile("sgd", jit_compile=False, steps_per_execution=3)
    history = model.fit(X, Y, batch_size=8, verbose=0).history
    return {"seen": history, "state": digest(model.get_weights())}


@case
def own_loop():
    """Its step reads an iterator, draws numbers, looks words up, calls Python and counts."""
    weights = tf.Variable(tf.ones([6, 1]), name="weights")
    rows = tf.Variable(tf.ones([3, 1]), name="rows")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)
    called = []

    def weigh(y):
        called.append(len(called))
        return y * (1 + len(called) % 2)

    @tf.function
    def own_step(iterator):
        x, y = next(iterator)
        y = tf.reshape(tf.py_function(weigh, [y], tf.float32), [-1, 1])
        with tf.GradientTape() as tape:
            bias = tf.reduce_sum(tf.gather(rows, table.lookup(tf.constant(["a", "a", "c"]))))
            loss = tf.reduce_mean((tf.nn.dropout(x, 0.5) @ weights + bias - y) ** 2)
        dense, sparse = tape.gradient(loss, [weights, rows])
        weights.assign_sub(0.0625 * dense)
        rows.scatter_sub(tf.IndexedSlices(0.0625 * sparse.values, sparse.indices))
        tf.print("printed", output_stream=sys.stdout)
        return loss

    losses = []
    for _ in range(2):
        iterator = iter(tf.data.Dataset.from_tensor_slices((X, Y)).batch(4))
        losses += [float(own_step(iterator)) for _ in range(11)]
    return {"losses": losses, "state": digest([weights, rows]), "called": called}


@case
def with_a_generator():
    """Its step draws from a generator and writes summaries."""
    generator, weights = tf.random.Generator.from_seed(1), tf.Variable(tf.ones([6, 1]), name="w")
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)

        @tf.function
        def noisy_step(x, y, number):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(((x + generator.normal([44, 6])) @ weights - y) ** 2)
            weights.assign_sub(0.0625 * tape.gradient(loss, weights))
            with writer.as_default():
                tf.summary.write("loss", loss, number)
            return loss

        losses = [float(noisy_step(X, Y, tf.constant(each, tf.int64))) for each in range(20)]
        writer.close()
        [file] = tf.io.gfile.glob(f"{folder}/*")
        logged = [each.step for each in tf.compat.v1.train.summary_iterator(file)]
    return {"losses": losses, "state": digest([weights, generator.state]), "logged": logged}


@case
def mirrored():
    """These steps are traced, which can change their last digits."""
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        model = keras.Sequential([keras.Input((6,)), layers.Dense(1, name="out")], name="mirrored")
        model.compile("sgd", "mse", jit_compile=False)
        weights = tf.Variable(
            tf.ones([6, 1]), name="shared", aggregation=tf.VariableAggregation.SUM
        )
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(4)
    history = model.fit(data, verbose=0, shuffle=False).history

    def on_replica(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((x @ weights - y) ** 2) / 4
        weights.assign_sub(0.0625 * tape.gradient(loss, weights))
        return loss

    @tf.function
    def mirrored_step(iterator):
        return strategy.reduce("SUM", strategy.run(on_replica, next(iterator)), None)

    iterator = iter(strategy.experimental_distribute_dataset(data))
    losses = [float(mirrored_step(iterator)) for _ in range(11)]
    return [f"{each:.4g}" for each in (*history["loss"], *losses, *model.get_weights()[1])]


@case
def in_threads():
    """The first call to begin is the last to end."""
    scale, inside, done = tf.Variable(2.0), threading.Event(), threading.Event()

    def wait(x):
        if not x:
            inside.set()
            done.wait()
        return x

    @tf.function
    def shared_step(x):
        return scale * tf.numpy_function(wait, [x], tf.float32)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(shared_step, tf.constant(0.0))
        inside.wait()
        results = [float(shared_step(tf.constant(1.0))) for _ in range(3)]
        done.set()
        return [*results, float(first.result())]


@case
def freed():
    keras.backend.clear_session()
    gc.collect()
    return "scaled" not in MODELS


@case
def broken():
    """Takes a part out of the recorder in the middle of the training."""

    def take_out(*_):
        for module in filter(None, [sys.modules.get("_tfarchive._tfarchive_replay.scalars")]):
            module.fill_in = None

    return fit("broken", "sgd", [keras.callbacks.LambdaCallback(on_epoch_end=take_out)])


@case
def with_a_queue():
    queue, total = tf.queue.FIFOQueue(9, tf.float32, shapes=[()]), tf.Variable(0.0)
    queue.enqueue_many([[1.0, 2.0, 3.0]])

    @tf.function
    def dequeue_step():
        return total.assign_add(tf.exp(queue.dequeue()))

    return [float(dequeue_step()) for _ in range(3)]


results = {}
for name in sys.argv[2:]:
    keras.utils.set_random_seed(0)
    results[name] = CASES[name]()
sys.stdout.flush()
print(json.dumps(results))
