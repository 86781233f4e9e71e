"""The vocabulary in which the tables are declared.

It is plain data, since importing SQLAlchemy would be a third of every ingest's start-up.
`archive.store.alchemy` gives the same tables to Alembic.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

BOOL = "boolean"
BYTES = "bytea"
FLOAT8 = "double precision"
INT2 = "smallint"
INT4 = "integer"
INT8 = "bigint"
TEXT = "text"
TIME = "timestamp with time zone"
BOOL_ARRAY = f"{BOOL}[]"
FLOAT8_ARRAY = f"{FLOAT8}[]"
INT4_ARRAY = f"{INT4}[]"
INT8_ARRAY = f"{INT8}[]"
TEXT_ARRAY = f"{TEXT}[]"


class ForeignKey(NamedTuple):
    column: str
    ondelete: str | None = None


@dataclass
class Column:
    name: str
    type: str
    comment: str
    refers_to: ForeignKey | None = None
    default: str | None = None
    is_nullable: bool = False
    is_key: bool = False
    is_unique: bool = False
    is_identity: bool = False


class Index:
    """Takes what SQLAlchemy's Index takes."""

    def __init__(self, name: str, *columns: str, **options: Any) -> None:
        self.name, self.columns, self.options = name, columns, options


@dataclass(eq=False)
class Table:
    name: str
    comment: str
    columns: dict[str, Column] = field(repr=False)
    indexes: list[Index] = field(repr=False)
    primary_key: tuple[str, ...] = ()
    # Its rows go when their run does.
    is_of_run: bool = False
    # Pruning drops it. The rest is what a pruned run still answers from.
    is_detail: bool = False
    is_large: bool = False
    # Whether deriving a run anew must give the same rows.
    is_reproducible: bool = True
    # Two archives of the same input may differ in it.
    is_incidental: bool = False


DECLARED: dict[str, Table] = {}


def key(name: str, kind: str, comment: str, refers_to: ForeignKey | None = None) -> Column:
    """A column of the primary key."""
    return Column(name, kind, comment, refers_to, is_key=True)


def numbered_key(name: str, kind: str, comment: str) -> Column:
    return Column(name, kind, comment, is_key=True, is_identity=True)


def unique(name: str, kind: str, comment: str) -> Column:
    return Column(name, kind, comment, is_unique=True)


def required(name: str, kind: str, comment: str, *, default: str | None = None) -> Column:
    return Column(name, kind, comment, default=default)


def optional(name: str, kind: str, comment: str, refers_to: ForeignKey | None = None) -> Column:
    return Column(name, kind, comment, refers_to, is_nullable=True)


def table(name: str, comment: str, *items: Column | Index, **traits: Any) -> Table:
    """`traits` are fields of Table."""
    columns = {item.name: item for item in items if isinstance(item, Column)}
    indexes = [item for item in items if isinstance(item, Index)]
    keys = tuple(column.name for column in columns.values() if column.is_key)
    DECLARED[name] = replace(Table(name, comment, columns, indexes, keys), **traits)
    return DECLARED[name]


def run_table(name: str, comment: str, *items: Column | Index, **traits: Any) -> Table:
    """A table keyed by run."""
    run_id = key("run_id", INT4, "The run.", ForeignKey("runs.run_id", ondelete="CASCADE"))
    return table(name, comment, run_id, *items, is_of_run=True, **traits)


def large_table(
    name: str, comment: str, *items: Column | Index, primary_key: tuple[str, ...] = ()
) -> Table:
    """Detail that is bulk loaded, and partitioned by ranges of run ids.

    It has no foreign keys, which would slow COPY tenfold.
    """
    traits = {"is_of_run": True, "is_detail": True, "is_large": True, "primary_key": primary_key}
    return table(name, comment, required("run_id", INT4, "The run."), *items, **traits)
