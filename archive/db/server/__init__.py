"""The private PostgreSQL server, which tfarchive runs for a user who names no database."""

from archive.db.server.lifecycle import PrivateServer, default_home

__all__ = ["PrivateServer", "default_home"]
