"""Measures tfarchive against TensorFlow's readers and against PostgreSQL's own floor."""
