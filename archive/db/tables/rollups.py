"""What comparisons and history read in place of the large tables. All derived; pruning keeps it."""

from typing import Any

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key


def _spread(of: str) -> list[sa.Column[Any]]:
    return [
        sa.Column("p25", sa.Double, comment=f"The lower quartile of {of}."),
        sa.Column("p75", sa.Double, comment=f"The upper quartile of {of}."),
        sa.Column("deciles", sa.ARRAY(sa.Double), comment=f"The least, the nine deciles and the greatest of {of}."),
    ]


run_figures = sa.Table(
    "run_figures",
    metadata,
    run_id_key(),
    sa.Column("metric", sa.Text, primary_key=True, comment="Such as step_time, peak_memory or zero_share."),
    sa.Column("basis", sa.Text, nullable=False, comment="How it was measured. Figures of different bases are never compared."),
    sa.Column("value", sa.Double, nullable=False, comment="Microseconds, bytes, or a share from 0 to 1."),
    sa.Column("samples", sa.BigInteger, nullable=False, comment="How many steps it rests on; for a share, how many tensors."),
    *_spread("the steps"),
    comment="Each figure of a whole run: a median over its steps without warm-up, or a share. Derived.",
    info={"retention": Retention.KEPT},
)

op_rollups = sa.Table(
    "op_rollups",
    metadata,
    run_id_key(),
    sa.Column("op_id", sa.BigInteger, primary_key=True, comment="The op."),
    sa.Column("device_id", sa.BigInteger, primary_key=True, comment="The device."),
    sa.Column("samples", sa.Integer, nullable=False, comment="How many steps it rests on."),
    sa.Column("time_us", sa.Double, nullable=False, comment="Host, kernel and copy time together."),
    *_spread("that time"),
    sa.Column("host_us", sa.Double, comment="Time on the host."),
    sa.Column("kernel_us", sa.Double, comment="Time in GPU kernels."),
    sa.Column("copy_us", sa.Double, comment="Time in GPU copies."),
    sa.Column("allocated_bytes", sa.Double, comment="What it allocated; NULL if memory was not traced."),
    sa.Column("allocated_p25", sa.Double, comment="The lower quartile of that."),
    sa.Column("allocated_p75", sa.Double, comment="The upper quartile of that."),
    sa.Column(
        "frequency", sa.Double, comment="The share of the typical steps that ran it, from 0 to 1; NULL in a run that release 0.1 pruned."
    ),
    comment="Each profiled op on each device: medians of the steps that ran it, without warm-up. Derived.",
    info={"retention": Retention.KEPT},
)

op_figures = sa.Table(
    "op_figures",
    metadata,
    run_id_key(),
    sa.Column("op_key", sa.Text, primary_key=True, comment="As in ops."),
    sa.Column("op_id", sa.BigInteger, nullable=False, comment="The first op that has the key."),
    sa.Column("graph", sa.Text, nullable=False, comment="As in ops."),
    sa.Column("op_name", sa.Text, nullable=False, comment="As in ops."),
    sa.Column("op_type", sa.Text, comment="As in ops."),
    sa.Column("samples", sa.Integer, comment="How many steps its time rests on."),
    sa.Column("time_us", sa.Double, comment="The sum of its devices' median times."),
    sa.Column("p25", sa.Double, comment="The sum of their lower quartiles."),
    sa.Column("p75", sa.Double, comment="The sum of their upper quartiles."),
    sa.Column("allocated_bytes", sa.Double, comment="The sum of their median allocations."),
    sa.Column("nonfinite_share", sa.Double, comment="The share of its checked tensors that hold inf or NaN."),
    sa.Column("zero_share", sa.Double, comment="The share of its elements that are zero."),
    sa.Index("op_figures_by_time", "run_id", "time_us"),
    sa.Index("op_figures_by_key", "op_key"),
    # A name can be too long for a btree.
    sa.Index("op_figures_by_name", "op_name", postgresql_using="hash"),
    comment="Each measured op over all its devices, under the key that follows it across runs. Derived.",
    info={"retention": Retention.KEPT},
)

run_programs = sa.Table(
    "run_programs",
    metadata,
    run_id_key(),
    sa.Column("sketch", sa.LargeBinary, nullable=False, comment="A MinHash of its model's ops; empty without ops."),
    sa.Column("program", sa.Text, nullable=False, comment="Equal for the runs of one model in one place."),
    sa.Column("place", sa.Text, comment="What the paths of its job's runs share; empty if its path says nothing."),
    sa.Column("model", sa.Text, comment="The name that the user gave its Keras model; else empty."),
    sa.Column("layers", sa.ARRAY(sa.Text), comment="The class and name of each of that model's main layers."),
    sa.Column("metrics", sa.ARRAY(sa.Text), comment="The metrics that it logged."),
    sa.Column("moved_to", sa.Text, comment="The place that its job's tree has moved to, which counts as the same."),
    sa.Index("run_programs_by_place", "place"),
    comment="What each run's series is inferred from. Derived.",
    info={"retention": Retention.KEPT, "is_reproducible": False},
)

run_sizes = sa.Table(
    "run_sizes",
    metadata,
    run_id_key(),
    sa.Column("summary_bytes", sa.BigInteger, nullable=False, comment="What pruning keeps."),
    sa.Column("detail_bytes", sa.BigInteger, nullable=False, comment="What pruning drops, or has dropped."),
    comment="An estimate of each run's share of the tables and their indexes. Derived.",
    info={"retention": Retention.KEPT, "is_reproducible": False},
)
