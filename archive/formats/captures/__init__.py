"""Profiler captures, which are XSpace messages."""
