"""A training's logged metrics and its hyperparameters."""
