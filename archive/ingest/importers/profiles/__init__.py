"""Turns profiles into rows, be they RunMetadata or the steps of a capture."""
