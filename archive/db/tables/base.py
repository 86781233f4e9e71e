"""The MetaData that holds every table, and what the tables have in common.

A table's `info` may hold:

- `retention`: what pruning does to it. Every table that is keyed by run has one, but for caches.
- `is_reproducible`: False if analysing a run again need not give the same rows.
"""

from enum import Enum, auto

import sqlalchemy as sa

metadata = sa.MetaData(
    schema="tfarchive",
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
    },
)

# How the large tables are partitioned. They have no foreign keys, which would slow COPY tenfold.
BY_RUN = "RANGE (run_id)"


class Retention(Enum):
    KEPT = auto()
    PRUNED = auto()


def run_id_key() -> sa.Column[int]:
    """Makes the first column of a table whose rows are deleted with their run."""
    return sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.run_id", ondelete="CASCADE"), primary_key=True, comment="The run.")


def is_large(table: sa.Table) -> bool:
    """Whether the table is bulk loaded, and partitioned by ranges of run ids."""
    return bool(table.dialect_options["postgresql"]["partition_by"])
