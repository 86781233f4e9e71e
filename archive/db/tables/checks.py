"""The verdicts of `check --new`, and whether their news was delivered."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

checks = sa.Table(
    "checks",
    metadata,
    run_id_key(),
    sa.Column("verdict", sa.Text, nullable=False, comment="pass, fail or too_little_evidence."),
    sa.Column("is_repeat", sa.Boolean, nullable=False, comment="It fails as the last run that could be judged did, so it is no news."),
    sa.Column("checked_at", sa.DateTime(timezone=True), nullable=False, comment="When it was last judged."),
    sa.Column("summary", sa.Text, nullable=False, comment="The verdict in a few words, such as slower or diverged."),
    sa.Column("detail", sa.Text, nullable=False, comment="What failed and what changed there, a line each; else what was judged."),
    sa.Column("next_command", sa.Text, comment="The command that tells more of a failure."),
    sa.Column("records", sa.BigInteger, nullable=False, comment="A count of what was read from its files by then. More reopens it."),
    sa.Column("judged_parts", sa.ARRAY(sa.Text), nullable=False, comment="The parts that passed or failed."),
    sa.Column("failures", sa.ARRAY(sa.Text), nullable=False, comment="A key for each thing that failed, equal from run to run."),
    sa.Column("failure_values", sa.ARRAY(sa.Double), nullable=False, comment="By failure: the run's value, or NaN if it has no size."),
    sa.Column("delivered_to", sa.ARRAY(sa.Text), nullable=False, comment="The position and service of each URL that took its news."),
    sa.Column("notified_at", sa.DateTime(timezone=True), comment="When every URL had taken its news; NULL until then, and without news."),
    comment="The stored verdict of each run that `check --new` has judged.",
    info={"retention": Retention.KEPT},
)
