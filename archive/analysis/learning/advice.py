"""What to try for each way of not learning."""

DEAD = 'Lower the learning rate, or use an activation that keeps a slope, such as "leaky_relu".'
DEAD_AT_BIRTH = "Check the layer's initializers, and that its inputs are centred and scaled."
SATURATED = "Lower the learning rate, or put a normalisation before the activation."
SATURATED_AT_BIRTH = "Scale the layer's inputs to about 1, and check its initializers."
LONE_SOFTMAX = 'Use "sigmoid" for one unit, or give the layer a unit for each class.'
NO_GRADIENT = (
    "Look between it and the loss for stop_gradient, argmax, a cast to integers or NumPy."
    " If that is meant, set trainable=False."
)
ZERO_GRADIENT = (
    "Look between it and the loss for an op that is flat, such as sign, round or clip,"
    " and for weights that start at 0."
)
ALL_FROZEN = "Set trainable = True on the layers that should learn, and compile again."
NOT_APPLIED = "Pass the gradients to optimizer.apply_gradients."
RATE_OF_ZERO = "Check the schedule: its steps count batches, not epochs."
TINY_RATE = "Raise the learning rate."
VANISHING = 'Use "relu" or "gelu" in place of sigmoids, add normalisation or skip connections.'
DOUBLE_SOFTMAX = (
    "Keep one of them: end the model without softmax, and give the loss from_logits=True."
)
