"""Predicts house prices. One income in the data is missing."""
import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(0)
data = {name: np.random.normal(size=(80, 1)) for name in ("area", "income")}
prices = data["area"] + data["income"]
data["income"][37] = np.nan

inputs = {name: keras.Input((1,), name=name) for name in data}
features = layers.Concatenate(name="features")(list(inputs.values()))
hidden = layers.Dense(8, activation="relu", name="hidden")(features)
model = keras.Model(inputs, layers.Dense(1, name="price")(hidden), name="houses")
model.compile("sgd", "mse")
model.fit(data, prices, batch_size=16, epochs=2, shuffle=False)
