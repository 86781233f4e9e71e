"""Runs, what identifies them, and how far their files have been read."""

from archive.store.tables.base import (
    BOOL,
    BYTES,
    INT4,
    INT8,
    TEXT,
    TIME,
    ForeignKey,
    Index,
    key,
    numbered_key,
    optional,
    required,
    run_table,
    table,
    unique,
)

runs = table(
    "runs",
    "One execution of a program.",
    numbered_key("run_id", INT4, "Never reused."),
    unique("name", TEXT, "Unique; may contain slashes."),
    optional("started_at", TIME, "When the program started, if its files say."),
    required("archived_at", TIME, "When the run was first ingested.", default="now()"),
    required("location", TEXT, "The folder that the run was first ingested from."),
    optional("tensorflow_version", TEXT, "As recorded; only dumps record it."),
    required(
        "is_settled",
        BOOL,
        "False while rows have arrived that derived facts do not reflect yet.",
        default="false",
    ),
    required("is_pinned", BOOL, "A pinned run is neither pruned nor deleted.", default="false"),
    optional("pruned_at", TIME, "When the run's detail was dropped."),
    optional("analysis_version", INT4, "The analysis that derived its facts; NULL before any."),
)

run_tags = run_table(
    "run_tags",
    "Labels that the user gave to runs.",
    key("key", TEXT, "The tag's name."),
    required("value", TEXT, "The tag's value."),
)

run_totals = run_table(
    "run_totals",
    "Counts for each run, committed together with the rows that they count.",
    *(
        required(name, INT8, comment, default="0")
        for name, comment in (
            ("executions", "Execution records."),
            ("graph_traces", "GraphExecutionTrace records."),
            ("graph_ops", "GraphOpCreation records."),
            ("stack_frames", "StackFrameWithId records."),
            ("source_files", "SourceFile records."),
            ("profiles", "RunMetadata messages and profiled steps."),
            ("node_stats", "Timing rows of the profiles."),
            ("tensors", "Rows of the table tensors."),
            ("nonfinite_tensors", "Those of them that hold inf or NaN."),
        )
    ),
)

run_identities = table(
    "run_identities",
    "Recognises a run wherever its files are moved or copied.",
    key("identity", BYTES, "A hash of content that belongs to one run alone."),
    optional(
        "run_id",
        INT4,
        "NULL once the run is deleted, which keeps it from coming back on the next scan.",
        ForeignKey("runs.run_id", ondelete="SET NULL"),
    ),
    Index("run_identities_by_run", "run_id"),
)

files = run_table(
    "files",
    "Each input file, and how much of it is archived.",
    key("file_id", INT8, "Derived from the file's identity."),
    required("kind", TEXT, "A dump file's suffix, or events, run_metadata or xspace."),
    optional("set_id", INT8, "For a dump file, its file set."),
    required("name", TEXT, "The file's name when it was first read."),
    required("path", TEXT, "Where it was last read."),
    required("byte_offset", INT8, "Everything before this is archived.", default="0"),
    required("next_seq", INT4, "The position of the record at byte_offset.", default="0"),
    required(
        "is_seq_exact",
        BOOL,
        "False after damage that hid an unknown number of records.",
        default="true",
    ),
    required("unread_bytes", INT8, "The size of the unfinished tail, if any.", default="0"),
    optional("fingerprint", BYTES, "A hash of the archived part's two ends, to notice rewriting."),
)

seen_files = table(
    "seen_files",
    "A cache that lets a scan pass over unchanged files without opening them.",
    key("path_digest", BYTES, "A hash of the path, which may be too long for an index."),
    required("stamp", TEXT, "Size and modification time, or an object's size and version."),
    optional("kind", TEXT, "dump, events, run_metadata or xspace; NULL for any other file."),
    optional(
        "run_id",
        INT4,
        "NULL for a file that added nothing.",
        ForeignKey("runs.run_id", ondelete="CASCADE"),
    ),
    optional("searched_bytes", INT8, "How much of an event file is known to hold no RunMetadata."),
    optional("fingerprint", BYTES, "A hash of that part's two ends."),
    optional(
        "zero_ranges",
        BYTES,
        "Where a file of one message held stretches of zeros, which may yet be filled in.",
    ),
    Index("seen_files_by_run", "run_id"),
)

problems = table(
    "problems",
    "Damaged or unreadable input.",
    key("problem_id", INT8, "Derived from file, offset and kind, so it is recorded once."),
    optional(
        "run_id",
        INT4,
        "NULL where the file could not be put down to a run.",
        ForeignKey("runs.run_id", ondelete="CASCADE"),
    ),
    required("source_id", INT8, "The file_id; for a file that has none, derived from its path."),
    required("file", TEXT, "The file's path."),
    optional("byte_offset", INT8, "Where the trouble starts; NULL if it is the whole file."),
    required("kind", TEXT, "A fixed name for the sort of trouble."),
    required("detail", TEXT, "What is wrong, and what was lost."),
    required("found_at", TIME, "When it was first met.", default="now()"),
    optional(
        "lost_bytes",
        INT8,
        "The length of a damaged stretch that records follow; NULL if it is a single record.",
    ),
    optional("gone_at", TIME, "When a scan found the file gone; NULL while it is there."),
    Index("problems_by_run", "run_id"),
    Index("problems_by_source", "source_id"),
)

caveats = run_table(
    "caveats",
    "What a run's data cannot show. Derived.",
    key("kind", TEXT, "A fixed name for the gap."),
    required("detail", TEXT, "What is missing."),
    optional("remedy", TEXT, "The setting or action that would capture it."),
    required("hides_faults", BOOL, "Whether an inf or NaN could have gone unrecorded."),
)

devices = run_table(
    "devices",
    "The devices that a run used.",
    key("device_id", INT8, "Derived from the name."),
    required("name", TEXT, "The full name, such as /job:localhost/replica:0/task:0/device:CPU:0."),
)
