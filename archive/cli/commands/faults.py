"""What went wrong: `why` for one run, and `faults` across them all."""

import shlex
from typing import Annotated

import typer

from archive import text
from archive.cli import options, output
from archive.cli.output import Column, Format
from archive.db.rows import Row

app = typer.Typer()

_LINE = Column("line", lambda row: text.code_place(row["file"], row["line"]))


@app.command()
def why(
    run: options.RunArgument,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="A good run, to tell new from old.")
    ] = None,
    every_origin: Annotated[
        bool, typer.Option("--all", help="List every origin in place of the report.")
    ] = False,
    every_finding: Annotated[
        bool, typer.Option("--findings", help="List every finding in place of the report.")
    ] = False,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Say what went wrong in a training: a NaN, a crash, or layers that do not learn.

    The likeliest cause comes first, with its layer, its line and what to try, and then the ops
    behind it. JSON and CSV have every row and column of nonfinite_origins, or with --findings those
    of findings. A fault does not change the exit code: use `check` for that.
    """
    from archive.analysis.faults.report import why_report  # It loads the database driver.

    with options.open_archive() as archive:
        found = archive.resolve(run)
        if format is Format.TABLE and found.name != run:
            # `latest` is the run that started last, which need not be the one ingested last.
            output.notice(f"{run} is {found.name}.")
        if every_finding:
            shown: list[Column | str] = ["rank", "severity", "kind", "epoch", "batch", "layer"]
            shown += [_LINE, "summary"]
            output.print_rows(archive.findings(found, baseline), format, shown, empty="No finding.")
            return
        if format is Format.TABLE and not every_origin:
            output.print_lines(why_report(archive.why(found, baseline)))
            return
        rows = archive.nonfinite_origins(found, baseline)
        for first in archive.findings(found, baseline, limit=1):
            is_opless = first["function"] and first["origin_id"] is None
            if first["severity"] != "note" and (is_opless or first["severity"] == "warning"):
                rows = rows.with_notices(f"`why --findings` has more: {first['summary']}")
    columns = [
        Column("rank"),
        Column("verdict"),
        Column("certain", "is_certain"),
        *([Column("in baseline", "in_baseline")] if baseline is not None else []),
        Column("step"),
        Column("graph", minor=True),
        Column("op", "op_name"),
        Column("values", lambda row: " ".join(row["kinds"] or ()) or None),
        _LINE,
    ]
    output.print_rows(rows, format, columns, empty="No recorded tensor holds inf or NaN.")


@app.command()
def faults(
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="Only the faults that this run has.")
    ] = None,
    op_type: Annotated[
        str | None,
        typer.Option("--type", metavar="TYPE", help="Only those at ops of this type: Log."),
    ] = None,
    min_runs: Annotated[
        int, typer.Option(metavar="N", min=1, help="Only those that this many runs have.")
    ] = 1,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """List the faults and warnings of all runs, by kind, layer and line.

    JSON and CSV have every column of the view recurring_faults, with the names of the runs.
    """
    with options.open_archive() as archive:
        rows = archive.recurring_faults(
            run=run,
            op_type=op_type,
            min_runs=min_runs,
            limit=options.row_limit(limit, format, table_default=50),
        )
    columns = [
        Column("runs"),
        Column("kind", render=lambda kind: text.words(kind or "follows")),
        Column("in", lambda row: row["input_name"] or row["layer"], optional=True),
        Column(
            "op type", lambda row: row["op_type"] or ("not recorded" if _lacks_type(row) else None)
        ),
        _LINE,
        Column("first run", "first_run", minor=True),
        Column("last run", "last_run"),
        Column("last seen (UTC)", "last_seen", minor=True),
        Column("code"),
        Column("loss", "metric", optional=True),
    ]
    if untyped := [row["last_run"] for row in rows if _lacks_type(row)]:
        command = f"`tfarchive why {shlex.quote(untyped[0])}`"
        rows = rows.with_notices(f"Where the dump lacks an op's type, {command} has its name.")
    if logged := [row["last_run"] for row in rows if row["metric"]]:
        command = f"`tfarchive why {shlex.quote(logged[0])}`"
        rows = rows.with_notices(f"Where only a loss shows it, {command} says how to find the op.")
    empty = "No such fault was seen. The view run_faults says which runs could not show one."
    if format is Format.TABLE and rows and (summary := rows[0]["summary"]):
        output.paragraph(f"{rows[0]['last_run']}: {summary}")
        output.say()
    output.print_rows(rows, format, columns, empty=empty)


def _lacks_type(row: Row) -> bool:
    return row["op_type"] is None and row["kind"] in (None, "bad_op")
