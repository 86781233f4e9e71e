"""Runs as folders of Parquet files. docs/formats.md describes the format."""
