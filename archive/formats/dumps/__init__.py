"""The records of TensorFlow's debugger."""
