"""Runs, what identifies them, how they ended, and the log of reading their files."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("run_id", sa.Integer, sa.Identity(), primary_key=True, comment="Never reused."),
    sa.Column("name", sa.Text, nullable=False, unique=True, comment="Unique; may contain slashes."),
    sa.Column("started_at", sa.DateTime(timezone=True), comment="When the program started, if its files say."),
    sa.Column(
        "archived_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now(), comment="When the run was first ingested."
    ),
    sa.Column("location", sa.Text, nullable=False, comment="The folder that the run was first ingested from."),
    sa.Column("tensorflow_version", sa.Text, comment="As recorded; only dumps record it."),
    sa.Column(
        "is_settled",
        sa.Boolean,
        nullable=False,
        server_default=sa.false(),
        comment="False while rows have arrived that derived facts do not reflect yet.",
    ),
    sa.Column("is_pinned", sa.Boolean, nullable=False, server_default=sa.false(), comment="A pinned run is neither pruned nor deleted."),
    sa.Column("pruned_at", sa.DateTime(timezone=True), comment="When the run's detail was dropped."),
    sa.Column("analysis_version", sa.Integer, comment="The analysis that derived its facts; NULL before any."),
    sa.Column("named_after", sa.Text, comment="The log folder whose path gives its name; NULL if the name was chosen."),
    comment="One training, or one execution of another program.",
)

run_tags = sa.Table(
    "run_tags",
    metadata,
    run_id_key(),
    sa.Column("key", sa.Text, primary_key=True, comment="The tag's name."),
    sa.Column("value", sa.Text, nullable=False, comment="The tag's value."),
    comment="Labels that the user gave to runs.",
    info={"retention": Retention.KEPT},
)

run_totals = sa.Table(
    "run_totals",
    metadata,
    run_id_key(),
    *(
        sa.Column(name, sa.BigInteger, nullable=False, server_default=sa.text("0"), comment=comment)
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
            ("scalars", "Points of scalar series, replaced ones included."),
        )
    ),
    comment="Counts for each run, committed together with the rows that they count.",
    info={"retention": Retention.KEPT},
)

run_identities = sa.Table(
    "run_identities",
    metadata,
    sa.Column("identity", sa.LargeBinary, primary_key=True, comment="A hash of content that belongs to one run alone."),
    sa.Column(
        "run_id",
        sa.Integer,
        sa.ForeignKey("runs.run_id", ondelete="SET NULL"),
        comment="NULL once the run is deleted, which keeps it from coming back on the next scan.",
    ),
    sa.Column(
        "is_legacy",
        sa.Boolean,
        nullable=False,
        server_default=sa.false(),
        comment="Release 0.1 made it, which knew an event file by its first RunMetadata.",
    ),
    sa.Column("role", sa.Text, comment="dump, training, capture, step, notes, ending or lone_ending; NULL if unknown."),
    sa.Column("log_folder", sa.Text, comment="The log folder in which it was first read."),
    sa.Column("path", sa.Text, comment="Its path within that folder."),
    sa.Column(
        "link",
        sa.Text,
        comment="For a dump, the id that the workers of a cluster share. For an event file or an ending, the host and process.",
    ),
    sa.Column("opened_at", sa.Double, comment="When an event file was made, in Unix seconds."),
    sa.Column("started_at", sa.Double, comment="When its first record was made, in Unix seconds."),
    sa.Column("ended_at", sa.Double, comment="When its last record was made, in Unix seconds; NULL if it does not say."),
    sa.Column("pause", sa.Double, comment="The most seconds between two records near either end of an event file."),
    sa.Column("first_step", sa.BigInteger, comment="The first step of an event file, or with Keras its first epoch."),
    sa.Column("step_gap", sa.BigInteger, comment="The distance from that step to the next."),
    sa.Column(
        "is_closed",
        sa.Boolean,
        nullable=False,
        server_default=sa.false(),
        comment="The event file ends with the hparams plugin's note that the training is over.",
    ),
    sa.Index("run_identities_by_run", "run_id"),
    sa.Index("run_identities_by_folder", "log_folder", postgresql_using="hash"),
    sa.Index("run_identities_legacy", "role", "run_id", postgresql_where=sa.text("is_legacy")),
    comment="Each file or dump of a run: how it is recognised wherever it is copied, and the facts that decide its run.",
)

files = sa.Table(
    "files",
    metadata,
    run_id_key(),
    sa.Column("file_id", sa.BigInteger, primary_key=True, comment="Derived from the file's identity."),
    sa.Column("kind", sa.Text, nullable=False, comment="A dump file's suffix, or events, run_metadata or xspace."),
    sa.Column("set_id", sa.BigInteger, comment="For a dump file, its file set."),
    sa.Column("name", sa.Text, nullable=False, comment="The file's name when it was first read."),
    sa.Column("path", sa.Text, nullable=False, comment="Where it was last read."),
    sa.Column("byte_offset", sa.BigInteger, nullable=False, server_default=sa.text("0"), comment="Everything before this is archived."),
    sa.Column("next_seq", sa.Integer, nullable=False, server_default=sa.text("0"), comment="The position of the record at byte_offset."),
    sa.Column(
        "is_seq_exact",
        sa.Boolean,
        nullable=False,
        server_default=sa.true(),
        comment="False after damage that hid an unknown number of records.",
    ),
    sa.Column(
        "unread_bytes", sa.BigInteger, nullable=False, server_default=sa.text("0"), comment="The size of the unfinished tail, if any."
    ),
    sa.Column("fingerprint", sa.LargeBinary, comment="A hash of the archived part's two ends, to notice rewriting."),
    comment="Each input file, and how much of it is archived.",
    info={"retention": Retention.KEPT},
)

seen_files = sa.Table(
    "seen_files",
    metadata,
    sa.Column("path_digest", sa.LargeBinary, primary_key=True, comment="A hash of the path, which may be too long for an index."),
    sa.Column("stamp", sa.Text, nullable=False, comment="Size and modification time, or an object's size and version."),
    sa.Column("kind", sa.Text, comment="dump, events, run_metadata or xspace; NULL for any other file."),
    sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.run_id", ondelete="CASCADE"), comment="NULL for a file that added nothing."),
    sa.Column("searched_bytes", sa.BigInteger, comment="How much of a file is known to hold no data."),
    sa.Column("fingerprint", sa.LargeBinary, comment="Only release 0.1 used it."),
    sa.Column("zero_ranges", sa.LargeBinary, comment="Where a file of one message held stretches of zeros, which may yet be filled in."),
    sa.Index("seen_files_by_run", "run_id"),
    comment="A cache that lets a scan pass over unchanged files without opening them.",
)

analysis_marks = sa.Table(
    "analysis_marks",
    metadata,
    run_id_key(),
    sa.Column("name", sa.Text, primary_key=True, comment="The part of the analysis that left the mark."),
    sa.Column("basis", sa.BigInteger, nullable=False, comment="A hash of what it rests on."),
    sa.Column("state", sa.Text, nullable=False, comment="What that part remembers, as JSON."),
    comment="A cache that lets the analysis of a growing run go on from where it was.",
)

problems = sa.Table(
    "problems",
    metadata,
    sa.Column(
        "problem_id",
        sa.BigInteger,
        primary_key=True,
        autoincrement=False,
        comment="Derived from file, offset and kind, so it is recorded once.",
    ),
    sa.Column(
        "run_id",
        sa.Integer,
        sa.ForeignKey("runs.run_id", ondelete="CASCADE"),
        comment="NULL where the file could not be put down to a run.",
    ),
    sa.Column("source_id", sa.BigInteger, nullable=False, comment="The file_id; for a file that has none, derived from its path."),
    sa.Column("file", sa.Text, nullable=False, comment="The file's path."),
    sa.Column("byte_offset", sa.BigInteger, comment="Where the trouble starts; NULL if it is the whole file."),
    sa.Column("kind", sa.Text, nullable=False, comment="A fixed name for the sort of trouble."),
    sa.Column("detail", sa.Text, nullable=False, comment="What is wrong, and what was lost."),
    sa.Column("found_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now(), comment="When it was first met."),
    sa.Column("lost_bytes", sa.BigInteger, comment="The length of a damaged stretch that records follow; NULL if it is a single record."),
    sa.Column("gone_at", sa.DateTime(timezone=True), comment="When a scan found the file gone; NULL while it is there."),
    sa.Index("problems_by_run", "run_id"),
    sa.Index("problems_by_source", "source_id"),
    comment="Damaged or unreadable input.",
)

caveats = sa.Table(
    "caveats",
    metadata,
    run_id_key(),
    sa.Column("kind", sa.Text, primary_key=True, comment="A fixed name for the gap."),
    sa.Column("detail", sa.Text, nullable=False, comment="What is missing."),
    sa.Column("remedy", sa.Text, comment="The setting or action that would capture it."),
    sa.Column("hides_faults", sa.Boolean, nullable=False, comment="Whether an inf or NaN could have gone unrecorded."),
    comment="What a run's data cannot show. Derived.",
    info={"retention": Retention.KEPT},
)

devices = sa.Table(
    "devices",
    metadata,
    run_id_key(),
    sa.Column("device_id", sa.BigInteger, primary_key=True, comment="Derived from the name."),
    sa.Column("name", sa.Text, nullable=False, comment="The full name, such as /job:localhost/replica:0/task:0/device:CPU:0."),
    comment="The devices that a run used.",
    info={"retention": Retention.KEPT},
)

endings = sa.Table(
    "endings",
    metadata,
    run_id_key(),
    sa.Column("outcome", sa.Text, nullable=False, comment="finished, crashed, stopped or unfinished."),
    sa.Column("ended_at", sa.DateTime(timezone=True), comment="When the program ended."),
    sa.Column("exit_code", sa.Integer, comment="As a shell gives it: 128 and the number, for a signal."),
    sa.Column("signal", sa.Text, comment="The signal that killed the program."),
    sa.Column("exception_type", sa.Text, comment="The class of the exception that nothing caught."),
    sa.Column("message", sa.Text, comment="Its message, without the stack that TensorFlow puts there."),
    sa.Column("thread", sa.Text, comment="The thread that it ended; NULL for the main one."),
    sa.Column("file", sa.Text, comment="The user's innermost file in its traceback."),
    sa.Column("line", sa.Integer, comment="The line in that file, from 1."),
    sa.Column("function", sa.Text, comment="The function of that line."),
    sa.Column("code", sa.Text, comment="The text of that line."),
    sa.Column("traceback", sa.Text, comment="The frames and the whole message; of a long one, both ends."),
    sa.Column("recording_failure", sa.Text, comment="Why part of the program went unrecorded."),
    sa.Column("is_filtered", sa.Boolean, comment="Whether some ops or dtypes were left out on request."),
    sa.Column("compiled_function", sa.Text, comment="In a debug mode, the first function that went unrecorded since XLA compiled it."),
    comment="How the program ended, for each run that `record` made.",
    info={"retention": Retention.KEPT},
)

former_names = sa.Table(
    "former_names",
    metadata,
    sa.Column("name", sa.Text, primary_key=True, comment="The name, which a new run may take."),
    sa.Column(
        "run_id",
        sa.Integer,
        sa.ForeignKey("runs.run_id", ondelete="SET NULL"),
        comment="The run that still answers to it, because an ingest merged or renamed that run.",
    ),
    comment="The names of deleted and renamed runs. They are never read as a prefix of another.",
)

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
)
