"""Changes to runs: `tag`, `rename` and `delete`."""

from typing import Annotated

import typer

from archive import parsing, text
from archive.cli import options, output
from archive.cli.commands.retention import print_reclaimed
from archive.cli.output import Format
from archive.db.rows import Rows

app = typer.Typer()


@app.command()
def tag(
    run: options.RunArgument,
    tags: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE", help="The tags to set.")
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A tag to remove. May be repeated.")
    ] = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Set, remove or list a run's tags."""
    wanted = parsing.parse_tags(tags)
    with options.open_archive() as archive:
        found = archive.resolve(run, exact=bool(remove))
        before = archive.tags(found)
        after = archive.tag(found, wanted, remove=remove or ()) if wanted or remove else before
    absent = [f"{found.name} had no tag {key!r}." for key in remove or () if key not in before]
    rows = Rows(["run", "key", "value"], [(found.name, *p) for p in after.items()], notices=absent)
    output.print_rows(rows, format, empty=f"{found.name} has no tags.")


@app.command()
def rename(
    run: options.RunArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new name. It may contain /.")],
) -> None:
    """Give a run another name.

    Names are unique. A bare number, `latest` and `latest~N` cannot be names.
    """
    with options.open_archive() as archive:
        found = archive.resolve(run)
        output.say(f"Renamed {found.name} to {archive.rename(found, name).name}.")


@app.command()
def delete(
    runs: options.WholeRunsArgument,
    yes: options.YesOption = False,
) -> None:
    """Remove runs from the archive, after asking.

    It refuses pinned runs. The files are not touched, and later scans pass over them unless
    ingest is given --restore.
    """
    from archive.analysis.runs.references import refuse_pinned  # It loads the database driver.

    with options.open_archive() as archive:
        # All at once: `latest` would mean another run after the first deletion.
        found = list(dict.fromkeys(archive.resolve(run, exact=True) for run in runs))
        refuse_pinned(found)
        names = ", ".join(run.name for run in found)
        if not yes and not output.confirm(f"Delete {text.plural(len(found), 'run')} ({names})?"):
            output.notice("Nothing was deleted.")
            return
        for run in found:
            output.say(f"Deleted {archive.delete(run, reclaim=False).name}.")
        print_reclaimed(archive.reclaim_space())
