"""Keeps the archive small and sound: prunes, deletes, pins and verifies runs."""
