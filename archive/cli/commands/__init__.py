"""The commands. Each module has a Typer `app`, which is a group of subcommands if it has a name.

All modules are imported for `--help`, so they import `Archive` and anything else that is slow
inside their functions.
"""

# The modules of each section of the help, in order.
SECTIONS = {
    "Add runs": ["ingest", "record", "status"],
    "Read a run": ["runs", "metrics", "tensors", "executions", "profile"],
    "Find faults and changes": ["faults", "compare", "history", "check"],
    "Query and share": ["sql", "serve", "export"],
    "Manage the archive": ["editing", "retention", "db"],
}
