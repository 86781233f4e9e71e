"""What comparisons and history read in place of the large tables. All derived; pruning keeps it."""

from archive.store.tables.base import (
    BYTES,
    FLOAT8,
    FLOAT8_ARRAY,
    INT4,
    INT8,
    TEXT,
    Column,
    Index,
    key,
    optional,
    required,
    run_table,
)


def _spread(of: str) -> list[Column]:
    return [
        optional("p25", FLOAT8, f"The lower quartile of {of}."),
        optional("p75", FLOAT8, f"The upper quartile of {of}."),
        optional("deciles", FLOAT8_ARRAY, f"The least, the nine deciles and the greatest of {of}."),
    ]


run_figures = run_table(
    "run_figures",
    "Each figure of a whole run: a median over its steps without warm-up, or a share. Derived.",
    key("metric", TEXT, "Such as step_time, peak_memory or zero_share."),
    required("basis", TEXT, "How it was measured. Figures of different bases are never compared."),
    required("value", FLOAT8, "Microseconds, bytes, or a share from 0 to 1."),
    required("samples", INT8, "How many steps it rests on; for a share, how many tensors."),
    *_spread("the steps"),
)

op_rollups = run_table(
    "op_rollups",
    "Each profiled op on each device: medians of the steps that ran it, without warm-up. Derived.",
    key("op_id", INT8, "The op."),
    key("device_id", INT8, "The device."),
    required("samples", INT4, "How many steps it rests on."),
    required("time_us", FLOAT8, "Host, kernel and copy time together."),
    *_spread("that time"),
    optional("host_us", FLOAT8, "Time on the host."),
    optional("kernel_us", FLOAT8, "Time in GPU kernels."),
    optional("copy_us", FLOAT8, "Time in GPU copies."),
    optional("allocated_bytes", FLOAT8, "What it allocated; NULL if memory was not traced."),
    optional("allocated_p25", FLOAT8, "The lower quartile of that."),
    optional("allocated_p75", FLOAT8, "The upper quartile of that."),
)

op_figures = run_table(
    "op_figures",
    "Each measured op over all its devices, under the key that follows it across runs. Derived.",
    key("op_key", TEXT, "As in ops."),
    required("op_id", INT8, "The first op that has the key."),
    required("graph", TEXT, "As in ops."),
    required("op_name", TEXT, "As in ops."),
    optional("op_type", TEXT, "As in ops."),
    optional("samples", INT4, "How many steps its time rests on."),
    optional("time_us", FLOAT8, "The sum of its devices' median times."),
    optional("p25", FLOAT8, "The sum of their lower quartiles."),
    optional("p75", FLOAT8, "The sum of their upper quartiles."),
    optional("allocated_bytes", FLOAT8, "The sum of their median allocations."),
    optional("nonfinite_share", FLOAT8, "The share of its checked tensors that hold inf or NaN."),
    optional("zero_share", FLOAT8, "The share of its elements that are zero."),
    Index("op_figures_by_time", "run_id", "time_us"),
    Index("op_figures_by_key", "op_key"),
    # A name can be too long for a btree.
    Index("op_figures_by_name", "op_name", postgresql_using="hash"),
)

run_programs = run_table(
    "run_programs",
    "Which program each run that has ops is a run of. Derived.",
    required("sketch", BYTES, "A MinHash of its ops, from which the share in common is estimated."),
    required("program", TEXT, "Equal for runs that are linked by sharing most of their ops."),
    # The label depends on which other runs the archive holds.
    is_reproducible=False,
)
