"""Runs as a whole: `runs` and `show`."""

from typing import Annotated

import typer

from archive import parsing, text
from archive.analysis.runs import report
from archive.analysis.runs.report import Health
from archive.cli import options, output
from archive.cli.output import Column, Format
from archive.db.rows import Rows

app = typer.Typer()


@app.command()
def runs(
    prefix: Annotated[
        str, typer.Argument(metavar="PREFIX", help="Only runs whose names begin so.")
    ] = "",
    tag: options.TagFilterOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    health: Annotated[Health | None, typer.Option(help="Only runs of this health.")] = None,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """List runs, newest first.

    JSON and CSV have every column of the view run_summary.
    """
    with options.open_archive() as archive:
        rows = archive.runs(
            prefix,
            tags=parsing.parse_tags(tag),
            since=parsing.parse_moment(since),
            until=parsing.parse_moment(until, end_of_day=True),
            health=health,
            limit=options.row_limit(limit, format, table_default=50),
        )
        nonfinite = [run["run_id"] for run in rows if run["health"] == Health.NONFINITE]
        verdicts = archive.fault_verdicts(nonfinite) if nonfinite and format is Format.TABLE else {}
    columns: list[Column | str] = [
        Column("id", "run_id"),
        "run",
        Column("started (UTC)", "started_at", lambda moment: text.moment(moment)[:16]),
        Column("health", lambda run: report.brief_health(run, verdicts.get(run["run_id"]))),
        Column("holds", report.contents),
        Column("size", lambda run: run.get("size_bytes"), text.size, optional=True, minor=True),
        Column("tags", render=text.tags, optional=True, minor=True),
    ]
    output.print_rows(rows, format, columns)


@app.command()
def show(run: options.RunArgument, format: options.FormatOption = Format.TABLE) -> None:
    """Describe one run, and what its data cannot show."""
    with options.open_archive() as archive:
        found = archive.show(run)
        if format is not Format.TABLE:
            output.print_rows(Rows.of_one(found), format)
            return
        problems = archive.problems(found["run_id"], limit=report.MOST_LISTED)
        typical = archive.typical_step(found["run_id"])
    output.print_lines(report.show_report(found, problems, typical))
