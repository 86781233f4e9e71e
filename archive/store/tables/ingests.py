"""The log of ingests."""

from archive.store.tables.base import (
    BOOL,
    INT4,
    INT8,
    TEXT,
    TEXT_ARRAY,
    TIME,
    Index,
    numbered_key,
    optional,
    required,
    table,
)

ingests = table(
    "ingests",
    "Each ingest. Those that add nothing and end like the one before share a row.",
    numbered_key("ingest_id", INT8, "Rises with time."),
    required("source_id", INT8, "Derived from the paths, whatever their order."),
    required("paths", TEXT_ARRAY, "The absolute paths or URLs that were given."),
    required("host", TEXT, "The machine that it ran on."),
    required("is_watch", BOOL, "Whether it was one poll of a watcher."),
    required("started_at", TIME, "When it began.", default="now()"),
    optional("finished_at", TIME, "NULL while it runs, and for ever if it was killed."),
    optional("outcome", TEXT, "ok, problems, waiting, nothing, failed or stopped."),
    optional("detail", TEXT, "Why it failed, or what it did not find."),
    optional("new_runs", INT4, "Runs that it created."),
    optional("extended_runs", INT4, "Runs that it added to."),
    optional("unchanged_runs", INT4, "Runs that it found with nothing new."),
    optional("records", INT8, "Input records that it archived."),
    optional("new_problems", INT4, "Problems that it was the first to report."),
    required("repeats", INT8, "How many ingests in a row this stands for.", default="1"),
    required("first_started_at", TIME, "When the first of them began.", default="now()"),
    Index("ingests_by_source", "source_id", "ingest_id"),
    is_incidental=True,
)
