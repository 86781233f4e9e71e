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
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION",
            help="Only runs whose metric or parameter is so: 'val_loss<0.5'. May be repeated.",
        ),
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Sort by a metric or parameter, the least first; by -NAME, the greatest first.",
        ),
    ] = None,
    show: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Add a metric or parameter as a column. May be repeated."
        ),
    ] = None,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """List runs, newest first.

    A metric counts by its last value. JSON and CSV have every column of the view run_summary.
    """
    with options.open_archive() as archive:
        rows = archive.runs(
            prefix,
            tags=parsing.parse_tags(tag),
            since=parsing.parse_moment(since),
            until=parsing.parse_moment(until, end_of_day=True),
            health=health,
            where=where or (),
            sort=sort,
            show=show or (),
            limit=options.row_limit(limit, format, table_default=50),
        )
        judged = [r["run_id"] for r in rows if r["health"] == Health.NONFINITE or r["scalars"]]
        verdicts = archive.fault_verdicts(judged) if judged and format is Format.TABLE else {}
        fields = rows.columns[len(archive.runs(limit=0).columns) :] if where or sort or show else ()
    columns: list[Column | str] = [
        Column("id", "run_id"),
        "run",
        Column("started (UTC)", "started_at", lambda moment: text.moment(moment)[:16]),
        Column("health", lambda run: report.brief_health(run, verdicts.get(run["run_id"]))),
        Column("last loss", "last_loss", text.number, optional=True),
        *fields,
        Column("holds", report.contents, minor=bool(fields)),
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
        series, params = archive.metric_summary(found["run_id"]), archive.params(found["run_id"])
        checks = archive.check_results(found["run_id"])
    output.print_lines(report.show_report(found, problems, typical, series, params, checks))
