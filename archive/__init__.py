"""The lasting, queryable memory of TensorFlow runs."""
