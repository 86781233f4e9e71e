"""Bytes to records and arrays. Nothing here knows a database."""
