"""Stores what event files hold: scalars, hyperparameters and RunMetadata."""
