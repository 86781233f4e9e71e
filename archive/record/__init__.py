"""Runs a user's program with TensorFlow's debugger or profiler switched on."""
