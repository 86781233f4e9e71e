"""Healthy trainings that were at hand when the rules were set."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops, optimizers
from keras.layers import Dense
from kit import fit, images, sentences, table

LABELS = "sparse_categorical_crossentropy"


def convolutional():
    stack = [layers.Conv2D(8, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D()]
    stack += [layers.Flatten(), layers.Dropout(0.5), Dense(3, "softmax")]
    fit(stack, images(), loss=LABELS, validation_split=0.25)


def recurrent():
    stack = [layers.Embedding(30, 8, mask_zero=True), layers.LSTM(8), Dense(1, "sigmoid")]
    fit(stack, sentences(), "rmsprop", "binary_crossentropy")


def transfer():
    base = keras.Sequential([layers.Conv2D(8, 3, activation="relu"), layers.GlobalAvgPool2D()])
    base.trainable = False
    fit([base, Dense(3, "softmax")], images(), loss=LABELS)


def gan():
    maker = keras.Sequential([keras.Input((4,)), Dense(16, "relu"), Dense(8, "tanh")])
    judge = keras.Sequential([keras.Input((8,)), Dense(16, "leaky_relu"), Dense(1)])
    for_maker, for_judge = optimizers.Adam(2e-3, 0.5), optimizers.Adam(2e-3, 0.5)
    entropy = keras.losses.BinaryCrossentropy(from_logits=True)

    @tf.function
    def gan_step(real):
        with tf.GradientTape(persistent=True) as tape:
            fake, true = judge(maker(tf.random.normal([16, 4]))), judge(real)
            made = entropy(tf.ones_like(fake), fake)
            judged = entropy(tf.zeros_like(fake), fake) + entropy(tf.ones_like(true), true)
        for model, optimizer, loss in ((maker, for_maker, made), (judge, for_judge, judged)):
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return {"maker_loss": made, "judge_loss": judged}

    for real in tf.data.Dataset.from_tensor_slices(np.tanh(table()[0])).batch(16).repeat(12):
        gan_step(real)


def warm_up():
    rate = optimizers.schedules.CosineDecay(0.0, 14, warmup_target=0.01, warmup_steps=10)
    fit([Dense(16, "gelu"), Dense(1)], table(), optimizers.AdamW(rate))


def mixed_precision():
    """Its large loss makes loss scaling skip the first ten or so updates."""
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y = table()
    fit([Dense(16, "relu"), Dense(1, dtype="float32")], (x, 300 * y), epochs=5)


def converged():
    stack = [Dense(32, "tanh"), Dense(32, "relu"), Dense(1, "sigmoid")]
    fit(stack, table(256, classes=2), optimizers.Adam(0.03), "binary_crossentropy", 40, 8)


def hinge():
    """Once every margin is met, the gradients and updates are exactly 0."""
    x, _ = table()
    x[:, 0] += 2 * np.sign(x[:, 0])
    fit([Dense(8, "relu"), Dense(1)], (x, np.sign(x[:, :1])), optimizers.SGD(0.2), "hinge", 12)


def accumulation():
    fit([Dense(16, "relu"), Dense(1)], table(120), optimizers.Adam(gradient_accumulation_steps=5))


def one_at_a_time():
    sparse = Dense(32, "relu", activity_regularizer=keras.regularizers.L1(0.05))
    x, _ = table(64)
    fit([sparse, Dense(8)], (x, x), optimizers.Adam(0.01), batch_size=1)


def masked_root():
    """The root of a negative is NaN, but its gradient is 0. Under XLA it is a true fault."""

    def overlap(y, p):
        return ops.mean(ops.where(p > 0, -y * ops.sqrt(p), 0.0))

    fit([Dense(8, "tanh"), Dense(1)], table(), loss=overlap)


def distillation():
    """The teacher is trainable, and is not meant to be trained."""
    teacher = keras.Sequential([keras.Input((8,)), Dense(16, "relu"), Dense(3, "softmax")])
    student = keras.Sequential([keras.Input((8,)), Dense(8, "relu"), Dense(3)])
    optimizer = optimizers.Adam(0.01)

    @tf.function
    def distil(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(teacher(x), student(x)))
        optimizer.apply(tape.gradient(loss, student.trainable_weights), student.trainable_weights)
        return loss

    for x in tf.data.Dataset.from_tensor_slices(table()[0]).batch(16).repeat(3):
        distil(x)
