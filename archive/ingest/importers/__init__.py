"""One importer for each kind of input."""
