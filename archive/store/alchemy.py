"""The declared tables as SQLAlchemy's `metadata`, for Alembic and for queries built with it."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from archive.store.tables import TABLES, base

metadata = sa.MetaData(
    schema="tfarchive",
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
    },
)

_TYPES: dict[str, TypeEngine[Any]] = {
    base.BOOL: sa.Boolean(),
    base.BYTES: sa.LargeBinary(),
    base.FLOAT8: sa.Double(),
    base.INT2: sa.SmallInteger(),
    base.INT4: sa.Integer(),
    base.INT8: sa.BigInteger(),
    base.TEXT: sa.Text(),
    base.TIME: sa.DateTime(timezone=True),
}


def _column(column: base.Column) -> sa.Column[Any]:
    element, target = _TYPES[column.type.removesuffix("[]")], column.refers_to
    return sa.Column(
        column.name,
        sa.ARRAY(element) if column.type.endswith("[]") else element,
        *([sa.ForeignKey(target.column, ondelete=target.ondelete)] if target else []),
        *([sa.Identity()] if column.is_identity else []),
        autoincrement=column.is_identity,
        nullable=column.is_nullable,
        unique=column.is_unique,
        server_default=None if column.default is None else sa.text(column.default),
        comment=column.comment,
    )


for _table in TABLES:
    sa.Table(
        _table.name,
        metadata,
        *map(_column, _table.columns.values()),
        sa.PrimaryKeyConstraint(*_table.primary_key),
        *(sa.Index(index.name, *index.columns, **index.options) for index in _table.indexes),
        comment=_table.comment,
        postgresql_partition_by="RANGE (run_id)" if _table.is_large else None,
    )
