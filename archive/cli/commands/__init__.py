"""Every module here adds its commands to tfarchive.

A module has a Typer `app`, a `SECTION` of the help, and a `POSITION` within that section. An `app`
with a name becomes a group of subcommands. All modules are imported for `--help`, so they import
`Archive` and anything else that is slow inside their functions.
"""

from enum import StrEnum


class Section(StrEnum):
    ADD = "Add runs"
    READ = "Read a run"
    COMPARE = "Find faults and changes"
    SHARE = "Query and share"
    MANAGE = "Manage the archive"
