"""Timings and memory, from RunMetadata messages and profiler captures.

Nearly all that is recorded about a node repeats on every step. That part is stored once: what ran
in `timed_nodes`, and its sizes in `footprints` and their children. `node_stats` pairs the two, and
holds the numbers that change.
"""

from archive.store.tables.base import (
    BOOL,
    FLOAT8,
    INT4,
    INT8,
    INT8_ARRAY,
    TEXT,
    Index,
    key,
    large_table,
    optional,
    required,
    run_table,
)

profiles = run_table(
    "profiles",
    "Each RunMetadata message, and each step of each host of a profiler capture.",
    key("profile_id", INT8, "Derived from content."),
    required("file_id", INT8, "The file that held it."),
    required("file_name", TEXT, "That file's name."),
    required("seq", INT4, "The record's position in the file, or the step's in the capture."),
    required("carrier", TEXT, "How the file held it."),
    required("is_capture", BOOL, "It comes from the profiler and not from RunMetadata."),
    optional("tag", TEXT, "The event's tag; in a capture, the step marker's or function's name."),
    optional("recorded_step", INT8, "Event.step, or the step in a capture."),
    optional("wall_time", FLOAT8, "When the event was written, in Unix seconds."),
    optional("host", TEXT, "The machine. Only captures record it."),
    optional("session_name", TEXT, "From the session metadata."),
    optional("session_version", INT8, "From the session metadata."),
    required("node_stats", INT4, "How many timing rows it has, repeated ones included."),
    optional("op_set_id", INT8, "Equal for profiles that timed the same ops."),
    optional("footprint_set_id", INT8, "Equal for profiles whose nodes had the same footprints."),
    optional("start_ns", INT8, "When the step began, in Unix nanoseconds."),
    optional("span_us", FLOAT8, "The step time: from its first start to its last end."),
    optional("host_us", FLOAT8, "The sum of the ops' time on the host."),
    optional("kernel_us", FLOAT8, "The sum of GPU kernel time."),
    optional("copy_us", FLOAT8, "The sum of GPU copy time."),
    optional("allocated_bytes", INT8, "The sum of what the ops allocated."),
    optional("peak_bytes", INT8, "The most that any one allocator held at once."),
    optional("step", INT8, "NULL for what a capture recorded outside its steps. Derived."),
    optional("position", INT4, "Its order in the run, by time, from 0. Derived."),
    optional("role", TEXT, "typical, warm_up or other; NULL without a step or timings. Derived."),
)

profile_threads = run_table(
    "profile_threads",
    "The names of threads.",
    key("profile_id", INT8, "The profile."),
    key("position", INT4, "Its order in the profile."),
    required("lane", TEXT, "The device string or plane, as recorded."),
    required("thread_id", INT8, "The thread."),
    required("name", TEXT, "Its name."),
    is_detail=True,
)

timed_nodes = run_table(
    "timed_nodes",
    "What a timing row timed, and where. An op can have several.",
    key("node_id", INT8, "Derived from content."),
    optional("op_id", INT8, "NULL for rows that do not count towards an op's time."),
    required("device_id", INT8, "The device, under its canonical name."),
    required("lane", TEXT, "The device string or plane, as recorded."),
    required("kind", TEXT, "host, kernel or copy, which count; repeat or other, which do not."),
    required("is_runtime", BOOL, "The runtime made the node; the program did not."),
    required("node_name", TEXT, "As recorded."),
    optional("label", TEXT, "The timeline label after its sizes, or a description of the kernel."),
    Index("timed_nodes_by_op", "run_id", "op_id"),
    is_detail=True,
)

footprints = run_table(
    "footprints",
    "The sizes in a timing row. Nodes and steps that have the same sizes share one.",
    key("footprint_id", INT8, "Derived from content."),
    optional("label_prefix", TEXT, "The sizes with which the timeline label starts."),
    optional("allocated_bytes", INT8, "The sum over its allocators."),
    optional("peak_bytes", INT8, "The most that it held in any one allocator."),
    optional("temp_bytes", INT8, "From the memory stats."),
    optional("persistent_bytes", INT8, "From the memory stats."),
    optional("device_temp_bytes", INT8, "From the memory stats of old versions."),
    optional("device_persistent_bytes", INT8, "From the memory stats of old versions."),
    optional("persistent_allocation_ids", INT8_ARRAY, "From the memory stats."),
    optional("device_persistent_allocation_ids", INT8_ARRAY, "From those of old versions."),
    is_detail=True,
)

footprint_allocators = run_table(
    "footprint_allocators",
    "What a node took from each allocator.",
    key("footprint_id", INT8, "The footprint."),
    key("position", INT4, "Its order in the footprint."),
    required("allocator", TEXT, "The allocator's name."),
    required("total_bytes", INT8, "All that the node allocated."),
    required("peak_bytes", INT8, "The most that it held at once."),
    required("record_bytes", INT8_ARRAY, "Its allocations and, negative, its frees."),
    required("reading", INT4, "Where node_stats.readings has live bytes, then bytes in use."),
    required("record_reading", INT4, "Where it has the records' times, in Unix microseconds."),
    is_detail=True,
)

footprint_tensors = run_table(
    "footprint_tensors",
    "A node's outputs, and the tensors that it kept a reference to.",
    key("footprint_id", INT8, "The footprint."),
    key("position", INT4, "Its order in the footprint."),
    optional("slot", INT4, "Which output; NULL for a referenced tensor."),
    optional("dtype", TEXT, "The element type."),
    optional("shape", INT8_ARRAY, "NULL if unknown."),
    optional("allocator", TEXT, "The allocator's name."),
    optional("requested_bytes", INT8, "The size asked for."),
    optional("allocated_bytes", INT8, "The size given."),
    optional(
        "reading",
        INT4,
        "Where node_stats.readings has the allocation id, single reference flag and address.",
    ),
    is_detail=True,
)

node_stats = large_table(
    "node_stats",
    "Each timing row. A time that does not fit a bigint of nanoseconds is NULL.",
    required("position", INT4, "Its order in the profile."),
    required("profile_id", INT8, "The profile."),
    required("node_id", INT8, "What ran, and where."),
    optional("footprint_id", INT8, "Its sizes. A capture has none."),
    optional("start_ns", INT8, "Unix nanoseconds, unless the lane has a clock of its own."),
    optional("duration_ns", INT8, "As recorded, even if negative."),
    optional("nested_ns", INT8, "In a capture, the part of that spent in ops that it encloses."),
    optional("compute_start_ns", INT8, "When its computation began, counted from start_ns."),
    optional("compute_end_ns", INT8, "When its computation ended, counted from start_ns."),
    optional("scheduled_ns", INT8, "When it became ready or was launched, in Unix nanoseconds."),
    required("thread_id", INT8, "The thread or stream."),
    optional("readings", INT8_ARRAY, "Memory figures that change; see the footprint's children."),
    Index("node_stats_by_profile", "run_id", "profile_id"),
)

profiled_outputs = run_table(
    "profiled_outputs",
    "The outputs of each profiled op, over all of the run's profiles. Derived.",
    key("op_id", INT8, "The op."),
    key("device_id", INT8, "Where it ran."),
    key("slot", INT4, "Which output."),
    optional("dtype", TEXT, "The element type; NULL if it varied."),
    optional("shape", INT8_ARRAY, "-1 for a size that varied; NULL if the rank did."),
)
