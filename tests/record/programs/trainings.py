"""Healthy trainings of many kinds, in one process. Prints all that the program can see of each.

Usage: trainings.py KERAS [CASE ...], where KERAS is keras or tf_keras.
"""

import hashlib
import importlib
import json
import sys

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
layers = keras.layers
X = np.random.default_rng(0).normal(size=(44, 6)).astype("float32")
Y = X[:, :1] - X[:, 1:2]
CASES = {}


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
    witness = Witness()
    callbacks = [witness, *callbacks]
    model.fit(data, epochs=2, validation_data=(X, Y), callbacks=callbacks, verbose=0, shuffle=False)
    state = [*model.get_weights(), model.optimizer.iterations.numpy()]
    return {"seen": witness.seen, "state": digest(state), "served": served}


@case
def plain():
    halve = keras.callbacks.LearningRateScheduler(lambda epoch: 0.125 / 2**epoch)
    return fit("plain", keras.optimizers.SGD(), [halve], jit_compile=False)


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
def with_a_queue():
    queue, total = tf.queue.FIFOQueue(9, tf.float32, shapes=[()]), tf.Variable(0.0)
    queue.enqueue_many([[1.0, 2.0, 3.0]])

    @tf.function
    def dequeue_step():
        return total.assign_add(tf.exp(queue.dequeue()))

    return [float(dequeue_step()) for _ in range(3)]


results = {}
for name in sys.argv[2:] or CASES:
    keras.utils.set_random_seed(0)
    results[name] = CASES[name]()
sys.stdout.flush()
print(json.dumps(results))
