"""SQLAlchemy engines whose connections are the archive's own."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from archive.db.connections import Connection


def create_engine(connect: Callable[[], Connection], **options: Any) -> sa.Engine:
    """Makes an engine that gets its connections from `connect`, and so never holds a password."""

    def creator() -> Connection:
        connection = connect()
        connection.autocommit = False
        # A prepared statement's generic plan cannot leave partitions out in advance.
        connection.prepare_threshold = None
        return connection

    return sa.create_engine("postgresql+psycopg://", creator=creator, **options)
