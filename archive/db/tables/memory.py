"""Memory, from the allocation events of profiler captures."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

allocator_steps = sa.Table(
    "allocator_steps",
    metadata,
    run_id_key(),
    sa.Column("profile_id", sa.BigInteger, primary_key=True, comment="The profile."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order in the profile."),
    sa.Column("allocator", sa.Text, nullable=False, comment="The allocator's name, such as GPU_0_bfc."),
    sa.Column("peak_bytes", sa.BigInteger, nullable=False, comment="The most that it held at once."),
    sa.Column("end_bytes", sa.BigInteger, nullable=False, comment="What it held when the next step began, or the capture ended."),
    sa.Column("allocated_bytes", sa.BigInteger, nullable=False, comment="All that was asked of it, freed again or not."),
    sa.Column("capacity_bytes", sa.BigInteger, comment="The most that it could hold, if recorded."),
    sa.Column("is_highest", sa.Boolean, nullable=False, comment="The allocator reached its peak of the whole capture here."),
    comment="Each allocator in each step of a capture.",
    info={"retention": Retention.KEPT},
)

peak_holders = sa.Table(
    "peak_holders",
    metadata,
    run_id_key(),
    sa.Column("profile_id", sa.BigInteger, primary_key=True, comment="The profile in which the peak fell."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order in the profile."),
    sa.Column("allocator", sa.Text, nullable=False, comment="The allocator's name."),
    sa.Column(
        "holder",
        sa.Text,
        nullable=False,
        comment="op; unnamed (no op was named); earlier (from before the capture, as weights are); or reserved (for programs).",
    ),
    sa.Column("op_name", sa.Text, comment="The op that allocated it, if the holder is one."),
    sa.Column("bytes", sa.BigInteger, nullable=False, comment="What it held. An allocator's rows add up to its peak."),
    sa.Column("buffers", sa.Integer, comment="In how many allocations; NULL for earlier and reserved."),
    comment="What each allocator held at its peak of a capture.",
    info={"retention": Retention.KEPT},
)
