"""Float16 with loss scaling: early gradients overflow and are skipped; Exp overflows in step 6.

Usage: float16_fault.py OUTDIR [healthy]
"""
import sys

import numpy as np
import tensorflow as tf

import slim  # noqa: F401

rng = np.random.RandomState(3)
batches = rng.randn(8, 4, 3).astype("float32")
if sys.argv[2:] != ["healthy"]:
    batches[6] *= 40
w = tf.Variable(rng.randn(3, 2) * 0.5, dtype=tf.float32)
optimizer = tf.keras.optimizers.LossScaleOptimizer(tf.keras.optimizers.SGD(0.01), 2.0**18)
optimizer.build([w])


@tf.function
def train_step(x):
    with tf.GradientTape() as tape:
        log_rate = tf.matmul(tf.cast(x, tf.float16), tf.cast(w, tf.float16))
        rate = tf.exp(log_rate)  # float16 ends at 65504
        loss = tf.reduce_mean(tf.cast(rate - log_rate, tf.float32))
        scaled = optimizer.scale_loss(loss)
    optimizer.apply(tape.gradient(scaled, [w]), [w])
    return loss


tf.debugging.experimental.enable_dump_debug_info(sys.argv[1], "FULL_HEALTH", -1)
for batch in batches:
    train_step(tf.constant(batch))
tf.debugging.experimental.disable_dump_debug_info()
