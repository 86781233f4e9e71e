"""TensorProto values, their types and their statistics."""
