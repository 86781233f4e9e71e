"""Timings and memory, from RunMetadata messages and profiler captures.

Nearly all that is recorded about a node repeats on every step. That part is stored once: what ran
in `timed_nodes`, and its sizes in `footprints` and their children. `node_stats` pairs the two, and
holds the numbers that change.
"""

import sqlalchemy as sa

from archive.db.tables.base import BY_RUN, Retention, metadata, run_id_key

profiles = sa.Table(
    "profiles",
    metadata,
    run_id_key(),
    sa.Column("profile_id", sa.BigInteger, primary_key=True, comment="Derived from content."),
    sa.Column("file_id", sa.BigInteger, nullable=False, comment="The file that held it."),
    sa.Column("file_name", sa.Text, nullable=False, comment="That file's name."),
    sa.Column("seq", sa.Integer, nullable=False, comment="The record's position in the file, or the step's in the capture."),
    sa.Column("carrier", sa.Text, nullable=False, comment="How the file held it."),
    sa.Column("is_capture", sa.Boolean, nullable=False, comment="It comes from the profiler and not from RunMetadata."),
    sa.Column("tag", sa.Text, comment="The event's tag; in a capture, the step marker's or function's name."),
    sa.Column("recorded_step", sa.BigInteger, comment="Event.step, or the step in a capture."),
    sa.Column("wall_time", sa.Double, comment="When the event was written, in Unix seconds."),
    sa.Column("host", sa.Text, comment="The machine. Only captures record it."),
    sa.Column("session_name", sa.Text, comment="From the session metadata."),
    sa.Column("session_version", sa.BigInteger, comment="From the session metadata."),
    sa.Column("node_stats", sa.Integer, nullable=False, comment="How many timing rows it has, repeated ones included."),
    sa.Column("op_set_id", sa.BigInteger, comment="Equal for profiles that timed the same ops."),
    sa.Column("footprint_set_id", sa.BigInteger, comment="Equal for profiles whose nodes had the same footprints."),
    sa.Column("start_ns", sa.BigInteger, comment="When the step began, in Unix nanoseconds."),
    sa.Column("span_us", sa.Double, comment="The step time: from its first start to its last end."),
    sa.Column("host_us", sa.Double, comment="The sum of the ops' time on the host."),
    sa.Column("kernel_us", sa.Double, comment="The sum of GPU kernel time."),
    sa.Column("copy_us", sa.Double, comment="The sum of GPU copy time."),
    sa.Column("allocated_bytes", sa.BigInteger, comment="The sum of what the ops allocated."),
    sa.Column("peak_bytes", sa.BigInteger, comment="The most that any one allocator held at once."),
    sa.Column("step", sa.BigInteger, comment="NULL for what a capture recorded outside its steps. Derived."),
    sa.Column("position", sa.Integer, comment="Its order in the run, by time, from 0. Derived."),
    sa.Column("role", sa.Text, comment="typical, warm_up or other; NULL without a step or timings. Derived."),
    sa.Column("phase", sa.Text, comment="train, validation or predict; NULL if the capture does not show which."),
    sa.Column("period_us", sa.Double, comment="Microseconds from this step's start to the next one's, where they follow each other."),
    sa.Column("input_us", sa.Double, comment="The part of the period, or else of the step time, spent waiting for tf.data."),
    sa.Column("compute_us", sa.Double, comment="The part spent in the step itself, less input_us and transfer_us."),
    sa.Column("transfer_us", sa.Double, comment="The part in which a device copied and none computed."),
    sa.Column("between_us", sa.Double, comment="The rest, in which the program did other things, such as callbacks."),
    sa.Column("traces", sa.Integer, comment="How many of its calls traced or compiled their function first."),
    sa.Column("tracing_us", sa.Double, comment="The part of compute_us that this took."),
    sa.Column("eager_ops", sa.Integer, comment="How many ops it ran eagerly, apart from those that feed and log a step."),
    sa.Column(
        "eager_us", sa.Double, comment="The part of compute_us that they took; in a mostly eager step, with Python's time between them."
    ),
    sa.Column("input_stage", sa.Text, comment="The stage of tf.data that it waited for longest, such as Map."),
    sa.Column("input_stage_us", sa.Double, comment="The part of input_us spent waiting for that stage."),
    comment="Each RunMetadata message, and each step of each host of a profiler capture.",
    info={"retention": Retention.KEPT},
)

captures = sa.Table(
    "captures",
    metadata,
    run_id_key(),
    sa.Column("file_id", sa.BigInteger, primary_key=True, comment="The file."),
    sa.Column("errors", sa.ARRAY(sa.Text), nullable=False, comment="The profiler's own errors."),
    sa.Column("warnings", sa.ARRAY(sa.Text), nullable=False, comment="The profiler's own warnings."),
    sa.Column("lacks_device_trace", sa.Boolean, nullable=False, comment="The program used a GPU, and none of its work was recorded."),
    sa.Column("has_dropped_events", sa.Boolean, nullable=False, comment="The profiler says that it dropped events."),
    comment="Each profiler capture, and what it failed to record. One that release 0.1 stored has no row until it is read again.",
    info={"retention": Retention.KEPT},
)

profile_threads = sa.Table(
    "profile_threads",
    metadata,
    run_id_key(),
    sa.Column("profile_id", sa.BigInteger, primary_key=True, comment="The profile."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order in the profile."),
    sa.Column("lane", sa.Text, nullable=False, comment="The device string or plane, as recorded."),
    sa.Column("thread_id", sa.BigInteger, nullable=False, comment="The thread."),
    sa.Column("name", sa.Text, nullable=False, comment="Its name."),
    comment="The names of threads.",
    info={"retention": Retention.PRUNED},
)

timed_nodes = sa.Table(
    "timed_nodes",
    metadata,
    run_id_key(),
    sa.Column("node_id", sa.BigInteger, primary_key=True, comment="Derived from content."),
    sa.Column("op_id", sa.BigInteger, comment="NULL for rows that do not count towards an op's time."),
    sa.Column("device_id", sa.BigInteger, nullable=False, comment="The device, under its canonical name."),
    sa.Column("lane", sa.Text, nullable=False, comment="The device string or plane, as recorded."),
    sa.Column("kind", sa.Text, nullable=False, comment="host, kernel or copy, which count; repeat or other, which do not."),
    sa.Column("is_runtime", sa.Boolean, nullable=False, comment="The runtime made the node; the program did not."),
    sa.Column("node_name", sa.Text, nullable=False, comment="As recorded."),
    sa.Column("label", sa.Text, comment="The timeline label after its sizes, or a description of the kernel."),
    sa.Column("hlo_op", sa.Text, comment="The instruction of an XLA program that it ran."),
    sa.Column("file", sa.Text, comment="The user's file that made that instruction, if recorded."),
    sa.Column("line", sa.Integer, comment="The line in that file, from 1."),
    sa.Index("timed_nodes_by_op", "run_id", "op_id"),
    comment="What a timing row timed, and where. An op can have several.",
    info={"retention": Retention.PRUNED},
)

footprints = sa.Table(
    "footprints",
    metadata,
    run_id_key(),
    sa.Column("footprint_id", sa.BigInteger, primary_key=True, comment="Derived from content."),
    sa.Column("label_prefix", sa.Text, comment="The sizes with which the timeline label starts."),
    sa.Column("allocated_bytes", sa.BigInteger, comment="The sum over its allocators."),
    sa.Column("peak_bytes", sa.BigInteger, comment="The most that it held in any one allocator."),
    sa.Column("temp_bytes", sa.BigInteger, comment="From the memory stats."),
    sa.Column("persistent_bytes", sa.BigInteger, comment="From the memory stats."),
    sa.Column("device_temp_bytes", sa.BigInteger, comment="From the memory stats of old versions."),
    sa.Column("device_persistent_bytes", sa.BigInteger, comment="From the memory stats of old versions."),
    sa.Column("persistent_allocation_ids", sa.ARRAY(sa.BigInteger), comment="From the memory stats."),
    sa.Column("device_persistent_allocation_ids", sa.ARRAY(sa.BigInteger), comment="From those of old versions."),
    comment="The sizes in a timing row. Nodes and steps that have the same sizes share one.",
    info={"retention": Retention.PRUNED},
)

footprint_allocators = sa.Table(
    "footprint_allocators",
    metadata,
    run_id_key(),
    sa.Column("footprint_id", sa.BigInteger, primary_key=True, comment="The footprint."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order in the footprint."),
    sa.Column("allocator", sa.Text, nullable=False, comment="The allocator's name."),
    sa.Column("total_bytes", sa.BigInteger, nullable=False, comment="All that the node allocated."),
    sa.Column("peak_bytes", sa.BigInteger, nullable=False, comment="The most that it held at once."),
    sa.Column("record_bytes", sa.ARRAY(sa.BigInteger), nullable=False, comment="Its allocations and, negative, its frees."),
    sa.Column("reading", sa.Integer, nullable=False, comment="Where node_stats.readings has live bytes, then bytes in use."),
    sa.Column("record_reading", sa.Integer, nullable=False, comment="Where it has the records' times, in Unix microseconds."),
    comment="What a node took from each allocator.",
    info={"retention": Retention.PRUNED},
)

footprint_tensors = sa.Table(
    "footprint_tensors",
    metadata,
    run_id_key(),
    sa.Column("footprint_id", sa.BigInteger, primary_key=True, comment="The footprint."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order in the footprint."),
    sa.Column("slot", sa.Integer, comment="Which output; NULL for a referenced tensor."),
    sa.Column("dtype", sa.Text, comment="The element type."),
    sa.Column("shape", sa.ARRAY(sa.BigInteger), comment="NULL if unknown."),
    sa.Column("allocator", sa.Text, comment="The allocator's name."),
    sa.Column("requested_bytes", sa.BigInteger, comment="The size asked for."),
    sa.Column("allocated_bytes", sa.BigInteger, comment="The size given."),
    sa.Column("reading", sa.Integer, comment="Where node_stats.readings has the allocation id, single reference flag and address."),
    comment="A node's outputs, and the tensors that it kept a reference to.",
    info={"retention": Retention.PRUNED},
)

node_stats = sa.Table(
    "node_stats",
    metadata,
    sa.Column("run_id", sa.Integer, nullable=False, comment="The run."),
    sa.Column("position", sa.Integer, nullable=False, comment="Its order in the profile."),
    sa.Column("profile_id", sa.BigInteger, nullable=False, comment="The profile."),
    sa.Column("node_id", sa.BigInteger, nullable=False, comment="What ran, and where."),
    sa.Column("footprint_id", sa.BigInteger, comment="Its sizes. A capture gives only what it allocated."),
    sa.Column("start_ns", sa.BigInteger, comment="Unix nanoseconds, unless the lane has a clock of its own."),
    sa.Column("duration_ns", sa.BigInteger, comment="As recorded, even if negative."),
    sa.Column("nested_ns", sa.BigInteger, comment="In a capture, the part of that spent in ops that it encloses."),
    sa.Column("compute_start_ns", sa.BigInteger, comment="When its computation began, counted from start_ns."),
    sa.Column("compute_end_ns", sa.BigInteger, comment="When its computation ended, counted from start_ns."),
    sa.Column("scheduled_ns", sa.BigInteger, comment="When it became ready or was launched, in Unix nanoseconds."),
    sa.Column("thread_id", sa.BigInteger, nullable=False, comment="The thread or stream."),
    sa.Column("readings", sa.ARRAY(sa.BigInteger), comment="Memory figures that change; see the footprint's children."),
    sa.Index("node_stats_by_profile", "run_id", "profile_id"),
    comment="Each timing row. A time that does not fit a bigint of nanoseconds is NULL.",
    info={"retention": Retention.PRUNED},
    postgresql_partition_by=BY_RUN,
)

profiled_outputs = sa.Table(
    "profiled_outputs",
    metadata,
    run_id_key(),
    sa.Column("op_id", sa.BigInteger, primary_key=True, comment="The op."),
    sa.Column("device_id", sa.BigInteger, primary_key=True, comment="Where it ran."),
    sa.Column("slot", sa.Integer, primary_key=True, comment="Which output."),
    sa.Column("dtype", sa.Text, comment="The element type; NULL if it varied."),
    sa.Column("shape", sa.ARRAY(sa.BigInteger), comment="-1 for a size that varied; NULL if the rank did."),
    comment="The outputs of each profiled op, over all of the run's profiles. Derived.",
    info={"retention": Retention.KEPT},
)
