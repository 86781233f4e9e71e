"""Fuzz targets for archive.formats. docs/formats.md says how to run them."""
