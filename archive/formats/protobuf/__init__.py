"""TensorFlow's protobuf messages, in binary, text and JSON form."""
