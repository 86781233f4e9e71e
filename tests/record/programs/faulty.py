"""Trainings that go wrong between the steps that are observed anyway, in one process.

Usage: faulty.py KERAS, where KERAS is keras or tf_keras.
"""

import contextlib
import importlib
import sys

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
keras.utils.set_random_seed(0)
X, Y = np.ones((60, 3), "float32"), np.ones((60, 1), "float32")


class Logarithm(keras.layers.Layer):
    def call(self, x):
        return tf.math.log(x)


def model_of(name, *first, loss="mse", **compiling):
    last = keras.layers.Dense(2, name="out")
    model = keras.Sequential([keras.Input((3,), name="size"), *first, last], name=name)
    model.compile("sgd", loss, **compiling)
    return model


def spoilt(row, value):
    x = X.copy()
    x[row, 1] = value
    return x


def fit(model, *data, **options):
    model.fit(*data, batch_size=None if len(data) == 1 else 2, shuffle=False, verbose=0, **options)


def in_a_layer():
    model = model_of("layer", Logarithm(name="logarithm"), jit_compile=True, steps_per_execution=4)
    fit(model, X, Y)
    fit(model, spoilt(22, -1), Y, initial_epoch=1, epochs=2)


def in_validation():
    """A fused relu can swallow the NaN, and leave the loss finite."""
    model = model_of("validation", keras.layers.Dense(8, "relu"))
    fit(model, X[:4], Y[:4], validation_data=(spoilt(42, np.nan), Y))


def in_the_first_gradient():
    """The relu gives 0 for -inf, so only the gradient of its weights takes it further."""
    first = keras.layers.Dense(2, "relu", kernel_initializer="ones", name="entry")
    fit(model_of("gradient", first), spoilt(50, -np.inf), Y)


def by_freezing_all():
    model = model_of("frozen")
    model.trainable = False
    model.compile("sgd", "mse")
    fit(model, X, Y)


def from_an_iterator():
    """It has nothing to do with the map that goes wrong later."""
    rows = iter(tf.data.Dataset.from_tensor_slices(spoilt(26, np.inf)))

    @tf.function
    def reading(iterator):
        return tf.reduce_sum(next(iterator))

    for _ in range(30):
        reading(rows)


def in_the_pipeline():
    def inverse(x, y):
        return tf.math.reciprocal(x), y

    data = tf.data.Dataset.from_tensor_slices((spoilt(38, 0), Y)).map(inverse)
    fit(model_of("pipeline"), data.cache().batch(2).prefetch(1))


def in_a_variable_alone():
    spread = tf.Variable(0.0, name="spread")

    @tf.function
    def silent(x):
        spread.assign_add(tf.sqrt(x))

    for number in range(30):
        silent(tf.constant(-1.0 if number == 19 else 1.0))


def between_steps():
    model = model_of("callback")

    def spoil(epoch, _):
        if epoch == 1:
            model.set_weights([each * np.nan for each in model.get_weights()])

    fit(model, X, Y, epochs=3, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=spoil)])


def by_chance():
    """Only the real step draws the number that does the harm."""
    draws = tf.Variable(0.0, name="draws")

    @tf.function
    def lucky(x):
        drawn = tf.cond(x > 0, lambda: tf.random.uniform([], seed=1), lambda: x)
        return draws.assign(tf.acos(tf.cast(drawn == x, tf.float32) * 2)), drawn

    sequence = tf.function(lambda: tf.random.uniform([], seed=1))
    coming = [sequence() for _ in range(22)]
    for number in range(22):
        lucky(coming[number] if number == 21 else tf.constant(2.0))


def by_an_unknown_word():
    """The step's very first op raises."""
    words = np.zeros((60, 3), "int32")
    words[55, 1] = 9
    model = model_of(
        "words", keras.layers.Embedding(4, 1), keras.layers.Flatten(), steps_per_execution=4
    )
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        fit(model, words, Y)


def by_raising():
    labels = np.zeros(60, "int32")
    labels[27] = 2
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        fit(model_of("raising", loss="sparse_categorical_crossentropy"), X, labels)


def before_a_where():
    """The where would let the value through, but the step raises before it runs."""
    weight = tf.Variable(1.0, name="weight")

    @tf.function
    def checked(target):
        with tf.GradientTape() as tape:
            error = weight * target
        check = tf.debugging.check_numerics(tape.gradient(error, weight), "gradient")
        with tf.control_dependencies([check]):
            return tf.where(target > 0, error, 0.0)

    with contextlib.suppress(tf.errors.InvalidArgumentError):
        for number in range(14):
            checked(tf.constant(np.inf if number == 13 else 1.0))


for each in (
    before_a_where,
    by_raising,
    by_an_unknown_word,
    between_steps,
    in_a_layer,
    in_validation,
    in_the_first_gradient,
    by_freezing_all,
    from_an_iterator,
    in_the_pipeline,
    in_a_variable_alone,
    by_chance,
):
    each()
