"""Runs in the formats of other tools: Parquet, Chrome traces and DOT."""
