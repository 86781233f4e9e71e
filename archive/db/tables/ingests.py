"""The log of ingests."""

import sqlalchemy as sa

from archive.db.tables.base import metadata

ingests = sa.Table(
    "ingests",
    metadata,
    sa.Column("ingest_id", sa.BigInteger, sa.Identity(), primary_key=True, comment="Rises with time."),
    sa.Column("source_id", sa.BigInteger, nullable=False, comment="Derived from the paths, whatever their order."),
    sa.Column("paths", sa.ARRAY(sa.Text), nullable=False, comment="The absolute paths or URLs that were given."),
    sa.Column("host", sa.Text, nullable=False, comment="The machine that it ran on."),
    sa.Column("is_watch", sa.Boolean, nullable=False, comment="Whether it was one poll of a watcher."),
    sa.Column("started_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now(), comment="When it began."),
    sa.Column("finished_at", sa.DateTime(timezone=True), comment="NULL while it runs, and for ever if it was killed."),
    sa.Column("outcome", sa.Text, comment="ok, problems, waiting, nothing, failed or stopped."),
    sa.Column("detail", sa.Text, comment="Why it failed, or what it did not find."),
    sa.Column("new_runs", sa.Integer, comment="Runs that it created."),
    sa.Column("extended_runs", sa.Integer, comment="Runs that it added to."),
    sa.Column("unchanged_runs", sa.Integer, comment="Runs that it found with nothing new."),
    sa.Column("records", sa.BigInteger, comment="Input records that it archived."),
    sa.Column("new_problems", sa.Integer, comment="Problems that it was the first to report."),
    sa.Column("repeats", sa.BigInteger, nullable=False, server_default=sa.text("1"), comment="How many ingests in a row this stands for."),
    sa.Column(
        "first_started_at",
        sa.DateTime(timezone=True),
        nullable=False,
        server_default=sa.func.now(),
        comment="When the first of them began.",
    ),
    sa.Index("ingests_by_source", "source_id", "ingest_id"),
    comment="Each ingest. Those that add nothing and end like the one before share a row.",
    info={"is_incidental": True},
)
