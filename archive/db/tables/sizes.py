"""How much room each run takes."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

run_sizes = sa.Table(
    "run_sizes",
    metadata,
    run_id_key(),
    sa.Column("summary_bytes", sa.BigInteger, nullable=False, comment="What pruning keeps."),
    sa.Column("detail_bytes", sa.BigInteger, nullable=False, comment="What pruning drops, or has dropped."),
    comment="An estimate of each run's share of the tables and their indexes. Derived.",
    info={"retention": Retention.KEPT, "is_reproducible": False, "is_incidental": True},
)
