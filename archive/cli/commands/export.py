"""`tfarchive export`."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from archive import parsing, text
from archive.cli import options, output
from archive.cli.output import Column, Format
from archive.db.rows import Rows
from archive.errors import UsageError

app = typer.Typer()


class Target(StrEnum):
    PARQUET = "parquet"
    PERFETTO = "perfetto"
    DOT = "dot"


@app.command()
def export(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN", help="The run; for parquet, any number.")
    ],
    to: Annotated[Target, typer.Option("--to", help="What to write.")],
    destination: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="For parquet, a folder or URL. Otherwise a file. Default, or -: stdout.",
        ),
    ] = None,
    step: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="For perfetto: 8 or 5..9. Default: the step of median time."
        ),
    ] = None,
    graph: Annotated[
        str | None, typer.Option(metavar="NAME", help="For dot, the graph. Default: the largest.")
    ] = None,
    op: Annotated[
        str | None, typer.Option(metavar="NAME", help="For dot, draw only what is near this op.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="How many edges from --op. Default: 2.")
    ] = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Write runs as Parquet, a Perfetto trace or a DOT graph.

    Parquet holds whole runs, which DuckDB and Spark read and `ingest` restores.
    """
    for flag, value, target in (
        ("--step", step, Target.PERFETTO),
        ("--graph", graph, Target.DOT),
        ("--op", op, Target.DOT),
        ("--depth", depth, Target.DOT),
        ("--format", None if format is Format.TABLE else format, Target.PARQUET),
    ):
        if value is not None and to is not target:
            raise UsageError(f"{flag} goes with --to {target}.")
    if to is not Target.PARQUET and len(runs) > 1:
        raise UsageError(f"--to {to} takes one run.")
    with options.open_archive() as archive:
        if to is Target.PERFETTO:
            trace = archive.perfetto_trace(runs[0], step=parsing.parse_steps(step))
            output.write_document(json.dumps(trace), destination or "-")
        elif to is Target.DOT:
            edges = 2 if depth is None else depth
            dot = archive.dot_graph(runs[0], graph=graph, op=op, depth=edges)
            output.write_document(dot, destination or "-")
        elif destination and destination != "-":
            _print_exported(archive.export_parquet(*runs, output=destination), format)
        else:
            raise UsageError("--to parquet needs --output, with a folder or a URL.")


def _print_exported(rows: Rows, format: Format) -> None:
    output.print_rows(
        rows, format, ["run", "rows", Column("size", "size_bytes", text.size), "path"]
    )
    for row in rows:
        if row["is_pruned"]:
            output.notice(f"{row['run']} is pruned, so its export has its summaries alone.")
        if not row["is_settled"]:
            output.notice(f"The ingest of {row['run']} has not finished; export it again after.")
