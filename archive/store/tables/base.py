"""The vocabulary in which the tables are declared."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    text,
)
from sqlalchemy.schema import SchemaItem
from sqlalchemy.types import TypeEngine

metadata = MetaData(
    schema="tfarchive",
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
    },
)

BOOL = Boolean()
BYTES = LargeBinary()
FLOAT8: TypeEngine[float] = Double()
INT2 = SmallInteger()
INT4 = Integer()
INT8 = BigInteger()
TEXT = Text()
TIME = DateTime(timezone=True)
INT4_ARRAY = ARRAY(INT4)
INT8_ARRAY = ARRAY(INT8)
TEXT_ARRAY = ARRAY(TEXT)


def key(name: str, kind: TypeEngine[Any], comment: str, *more: SchemaItem) -> Column[Any]:
    """A column of the primary key."""
    return Column(name, kind, *more, primary_key=True, autoincrement=False, comment=comment)


def required(
    name: str, kind: TypeEngine[Any], comment: str, *more: SchemaItem, default: str | None = None
) -> Column[Any]:
    server_default = None if default is None else text(default)
    return Column(name, kind, *more, nullable=False, server_default=server_default, comment=comment)


def optional(name: str, kind: TypeEngine[Any], comment: str, *more: SchemaItem) -> Column[Any]:
    return Column(name, kind, *more, comment=comment)


def run_table(name: str, comment: str, *items: SchemaItem, is_detail: bool = False) -> Table:
    """A table keyed by run, whose rows go when the run does.

    `is_detail` marks what pruning drops; the rest is what a pruned run still answers from.
    """
    run_id = key("run_id", INT4, "The run.", ForeignKey("runs.run_id", ondelete="CASCADE"))
    return Table(name, metadata, run_id, *items, comment=comment, info={"is_detail": is_detail})


def large_table(name: str, comment: str, *items: SchemaItem) -> Table:
    """Detail that is bulk loaded, and partitioned by ranges of run ids.

    It has no foreign keys, which would slow COPY tenfold, and a primary key only if `items`
    declare one.
    """
    run_id = required("run_id", INT4, "The run.")
    return Table(
        name,
        metadata,
        run_id,
        *items,
        comment=comment,
        postgresql_partition_by="RANGE (run_id)",
        info={"is_detail": True, "is_large": True},
    )
