"""Ordinary things that must work under `record` as they do alone, all in one process.

Usage: ordinary.py FOLDER [CASE ...]. Each case saves what it makes in a folder of its own name.
"""

import sys
import traceback
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1
X = np.arange(8, dtype="float32").reshape(2, 4) / 8
SPEC = tf.TensorSpec([2, 4])
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def fitted(*callbacks, layers=()):
    model = keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    model.fit(X, np.ones((2, 1)), verbose=0, callbacks=list(callbacks))
    return model


def doubled():
    return tf.data.Dataset.range(6).map(lambda v: tf.cast(v, tf.float32) * 2)


class Trained(tf.Module):
    """Has a nested function, a branch, a loop and a dataset, all traced before any save."""

    def __init__(self):
        self.weight = tf.Variable(0.5)
        self.inner = tf.function(lambda x: tf.tanh(x))
        self.train(X)

    @tf.function(input_signature=[SPEC])
    def predict(self, x):
        x = tf.cond(tf.reduce_sum(x) > 0, lambda: self.inner(x * self.weight), lambda: -x)
        for _ in tf.range(2):
            x = tf.sin(x)
        return x

    @tf.function(input_signature=[SPEC])
    def train(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.predict(x))
        self.weight.assign_sub(0.01 * tape.gradient(loss, self.weight))
        return loss + doubled().reduce(0.0, tf.add)


@case
def lists(folder):
    joined = tf.function(lambda x: tf.concat(tf.split(x, 2) + [x], 0))(tf.ones(2))  # noqa: RUF005
    assert joined.shape == [4]


@case
def export(folder):
    model = fitted()
    model.export(str(folder), verbose=False)
    np.save(folder / "expected.npy", model(X))


@case
def tflite(folder):
    (folder / "model.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_keras_model(fitted()).convert()
    )


@case
def iterator_checkpoint(folder):
    nested = tf.data.Dataset.range(3).map(lambda _: doubled()).flat_map(lambda each: each)
    for dataset in (doubled(), nested):
        iterator = iter(dataset)
        next(iterator)
        checkpoint = tf.train.Checkpoint(iterator=iterator)
        path = checkpoint.save(str(folder / f"iterator{id(dataset)}"))
        next(iterator)
        checkpoint.restore(path)
        assert next(iterator) == 2


@case
def saved_model(folder):
    module = Trained()
    module.data = doubled()
    tf.saved_model.save(module, str(folder), signatures=module.predict)
    np.save(folder / "expected.npy", [module.predict(X), np.full((2, 4), module.train(X))])
    module.predict(X * np.nan)  # Recording goes on.
    loaded = tf.saved_model.load(str(folder))
    assert loaded.predict(X).shape == [2, 4]


@case
def frozen(folder):
    module = Trained()
    function = convert_variables_to_constants_v2(module.predict.get_concrete_function(), False)
    np.testing.assert_allclose(tf.nest.flatten(function(tf.constant(X)))[0], module.predict(X))
    tf.io.write_graph(function.graph, str(folder), "frozen.pb", as_text=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [module.predict.get_concrete_function()], module
    )
    (folder / "model.tflite").write_bytes(converter.convert())


@case
def imported(folder):
    inner = tf.function(lambda x: x * 2)
    outer = tf.function(lambda x: inner(x)).get_concrete_function(SPEC)
    outer(X)
    (folder / "function.pb").write_bytes(outer.function_def.SerializeToString())
    graph, names = outer.graph.as_graph_def(), [outer.outputs[0].name]
    again = tf.function(lambda x: (inner(x), tf.import_graph_def(graph, {"x": x}, names)[0]))
    np.testing.assert_allclose(*again(tf.constant(X)))


@case
def datasets(folder):
    doubled().save(str(folder / "saved"))
    assert list(tf.data.Dataset.load(str(folder / "saved"))) == list(doubled())
    for _ in range(2):
        assert sorted(doubled().snapshot(str(folder / "snapshot"))) == list(doubled())
    assert len(list((folder / "snapshot").iterdir())) == 1, "the snapshot was not used again"
    (folder / "graph.pb").write_bytes(doubled()._as_serialized_graph().numpy())


@case
def logged_graphs(folder):
    fitted(keras.callbacks.TensorBoard(folder / "keras", write_graph=True))
    step = tf.function(lambda x: tf.function(tf.exp)(x) + 1)
    tf.summary.trace_on(graph=True)
    step(tf.constant(X))
    traced = step.get_concrete_function(SPEC)
    with tf.summary.create_file_writer(str(folder)).as_default():
        tf.summary.trace_export("trace", step=0)
        tf.summary.graph(traced.graph)
        tf.summary.flush()


@case
def derivatives(folder):
    inner = tf.function(lambda x: tf.sin(x) * x)

    @tf.function
    def derive(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = inner(x)
        return tape.jacobian(y, x), tf.vectorized_map(inner, x), tf.map_fn(tf.square, x)

    jacobian, mapped, _ = derive(tf.constant(X[0]))
    np.testing.assert_allclose(np.diag(jacobian), np.cos(X[0]) * X[0] + np.sin(X[0]), rtol=1e-5)
    np.testing.assert_allclose(mapped, np.sin(X[0]) * X[0], rtol=1e-5)


@case
def compiled(folder):
    square = keras.layers.Reshape((1, 1, 4))
    fitted(layers=[square, keras.layers.Conv2D(4, 1, groups=2), keras.layers.Flatten()])
    traced_before = tf.function(tf.tanh).get_concrete_function(SPEC)
    step = tf.function(
        lambda x: tf.cond(x[0, 1] > 0, lambda: traced_before(x), lambda: x), jit_compile=True
    )
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = step(x)
    np.testing.assert_allclose(tape.gradient(y, x), 1 - np.tanh(X) ** 2, rtol=1e-5)


@case
def other_tensors(folder):
    def use():
        words = tf.strings.split(tf.constant([b"a b", b"\xff"]))
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
        sparse = tf.sparse.to_dense(tf.sparse.from_dense(X))
        quantized = tf.quantization.quantize(X, 0, 1, tf.quint8).output
        first, *rest = tf.unstack(tf.signal.fft(tf.cast(sparse, tf.complex64)))
        return table.lookup(words), quantized, first, rest, tf.zeros([0, 2], tf.bfloat16)

    assert use()[0].to_list() == tf.function(use)()[0].to_list() == [[1, 0], [0]]


def out_of_range(x):
    return tf.gather(x, tf.size(x) + 5)


def unused_results(x):
    """Each of these raises or makes a NaN, if it runs."""
    labels = tf.cast(x[:, 0], tf.int32) - 9
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x)
    return loss, out_of_range(x), out_of_range(labels), tf.acosh(x - 9)


@case
def unused(folder):
    weight = tf.Variable(X)

    def plain(x):
        unused_results(x)
        return x * 2

    def both(x):
        return x * 2, unused_results(x)

    def with_state(x):
        weight.assign(x)
        return weight * 2, unused_results(x)

    def loop(x):
        body = lambda i, y, _: (i + 1, y + x, out_of_range(y))  # noqa: E731
        return tf.while_loop(lambda i, *_: i < 1, body, (0, x, x[0]))[1:]

    def branch(x):
        return tf.cond(x[0, 1] > 0, lambda: both(x), lambda: both(-x))

    def switch(x):
        return tf.switch_case(tf.cast(x[0, 0], tf.int32), [lambda: both(x), lambda: both(-x)])

    def unused_calls(x):
        for each in (tf.function(both), branch, switch, loop):
            each(x)
        return x * 2

    def awaited(x):
        with tf.control_dependencies([out_of_range(x)]):
            tf.sin(x)
        return x * 2

    def unused_lookup(x):
        out_of_range(weight)
        return x * 2

    nested = tf.function(both)
    functions = {
        "plain": plain,
        "unused calls": unused_calls,
        "awaited": awaited,
        "lookup": unused_lookup,
        "in a branch": lambda x: tf.cond(x[0, 1] > 0, lambda: plain(x), lambda: -x),
        "in a loop": lambda x: tf.map_fn(plain, x[None])[0],
        "argument": lambda x: tf.function(lambda y, z: y * 2)(x, out_of_range(x)),
        "output": lambda x: nested(x)[0],
        "output of an output": lambda x: tf.function(lambda y: nested(y))(x)[0],
        "output beside state": lambda x: tf.function(with_state)(x)[0],
        "output of a branch": lambda x: branch(x)[0],
        "output of a switch": lambda x: switch(x)[0],
        "output of a loop": lambda x: loop(x)[0],
    }
    x = tf.constant(X)
    for name, each in functions.items():
        np.testing.assert_allclose(tf.function(each)(x), X * 2, err_msg=name)
    for name in ("plain", "lookup", "output", "argument"):
        [mapped] = tf.data.Dataset.from_tensors(x).map(functions[name])
        np.testing.assert_allclose(mapped, X * 2, err_msg=name)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.function(lambda x: tf.math.asinh(plain(x) * 0))(x)
    np.testing.assert_allclose(tape.gradient(y, x), 0)

    module = tf.Module()
    module.first = tf.function(functions["output"], input_signature=[SPEC])
    tf.saved_model.save(module, str(folder))
    np.testing.assert_allclose(tf.saved_model.load(str(folder)).first(x), X * 2)
    library = module.first.get_concrete_function().graph.as_graph_def().library
    assert len(library.function) == 1


@case
def deterministic(folder):
    """On a GPU, the debugger's summaries raise under op determinism."""
    tf.config.experimental.enable_op_determinism()

    @tf.function
    def on_a_gpu(x):
        with tf.device("/device:GPU:0"):  # Without one, TensorFlow falls back on the CPU.
            return tf.cosh(x)

    on_a_gpu(X)
    ops = on_a_gpu.get_concrete_function(X).graph.get_operations()
    print("summaries on", {op.device for op in ops if op.type == "DebugNumericSummaryV2"})
    disable_op_determinism()


def train_in_a_session(folder):
    with tf.Graph().as_default() as graph, v1.Session() as running:
        x = v1.placeholder(tf.float32, [None, 2], name="x")
        hidden = tf.matmul(x, v1.Variable(v1.Variable(tf.ones([2, 1])).read_value() * 1))
        hidden = tf.cond(tf.size(x) > 0, lambda: hidden * 2, lambda: -hidden)
        _, hidden = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h / 2), (0, hidden))
        loss = tf.reduce_mean(tf.math.log(hidden), name="loss")  # -inf in step 3
        assert loss.name == "loss:0"
        update = v1.train.AdamOptimizer(0.01).minimize(loss)
        v1.add_to_collection("losses", loss)
        saver = v1.train.Saver()
        for variable in v1.global_variables():
            running.run(variable.initializer)
        np.save(folder / "expected.npy", running.run(loss, {x: [[1, 2]]}))
        saver.save(running, str(folder / "weights"))
        saver.export_meta_graph(str(folder / "bare.meta"), clear_devices=True)
        tf.io.write_graph(graph, str(folder), "graph.pbtxt")
        v1.saved_model.simple_save(running, str(folder / "model"), {"x": x}, {"loss": loss})
        constants = v1.graph_util.convert_variables_to_constants(
            running, running.graph_def, ["loss"]
        )
        tf.io.write_graph(constants, str(folder), "frozen.pb", as_text=False)
        options = v1.RunOptions(output_partition_graphs=True)
        metadata = v1.RunMetadata()
        for step in range(1, 5):
            running.run([loss, update], {x: np.full((2, 2), 3.0 - step)}, options, metadata)
        with v1.summary.FileWriter(str(folder), graph) as writer:
            writer.add_run_metadata(metadata, "last")
        assert running.run(loss, {hidden: [[1]]}) == 0
    with tf.Graph().as_default():
        v1.train.import_meta_graph(str(folder / "bare.meta"))


@case
def session(folder):
    v1.disable_eager_execution()
    train_in_a_session(folder)


@case
def reference_variables(folder):
    v1.disable_v2_behavior()
    train_in_a_session(folder)


for name in sys.argv[2:] or CASES:
    place = Path(sys.argv[1], name)
    place.mkdir(parents=True)
    try:
        CASES[name](place)
    except Exception:
        print("FAILED", name, traceback.format_exc())
