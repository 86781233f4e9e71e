"""What differs between two runs."""

from typing import Annotated, Any

import typer

from archive.analysis.compare.thresholds import DEFAULTS, Thresholds
from archive.cli import comparison_output, options, output
from archive.cli.output import Format
from archive.cli.threshold_options import with_threshold_options
from archive.errors import UsageError

app = typer.Typer()

_REPORT_ROWS = 10
_PART_ROWS = 50
_REPORT_DIFF_LINES = 60


def _part(name: str, what: str) -> Any:
    return typer.Option(f"--{name}", help=f"Only {what}.")


def _tolerance(kind: str, default: str) -> Any:
    help = f"The {kind} error up to which FULL_TENSOR values agree. Default: {default}."
    return typer.Option(metavar="X", min=0, help=help)


@app.command()
@with_threshold_options
def compare(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="The run to compare with.")],
    run: options.RunArgument,
    layers: Annotated[bool, _part("layers", "what is new in each layer")] = False,
    metrics: Annotated[bool, _part("metrics", "the loss and other logged metrics")] = False,
    tensors: Annotated[bool, _part("tensors", "the tensors that differ")] = False,
    time: Annotated[bool, _part("time", "time and memory")] = False,
    ops: Annotated[bool, _part("ops", "the ops that were added, removed or changed")] = False,
    source: Annotated[bool, _part("source", "the diff of your source")] = False,
    context: Annotated[bool, _part("context", "parameters, versions, tags and devices")] = False,
    matches: Annotated[
        bool, typer.Option("--matches", help="List how each op was matched, and nothing else.")
    ] = False,
    figures: Annotated[
        bool,
        typer.Option("--figures", help="List the figures of the whole step, and nothing else."),
    ] = False,
    rtol: Annotated[float | None, _tolerance("relative", "1e-5")] = None,
    atol: Annotated[float | None, _tolerance("absolute", "1e-8")] = None,
    thresholds: Thresholds = DEFAULTS,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Show what differs between two runs.

    One report on layers, metrics, tensors, time and memory, ops, source and context.
    With one part chosen, --format gives that part's rows; otherwise it gives the conclusions.
    It exits 0 whatever differs: `check` is the gate.
    """
    chosen = {"tensors": tensors, "time": time, "ops": ops, "source": source, "context": context}
    chosen |= {"metrics": metrics, "layers": layers}
    parts = [part for part, is_chosen in chosen.items() if is_chosen]
    lists = [name for name, is_chosen in (("matches", matches), ("figures", figures)) if is_chosen]
    if lists and (others := lists[1:] + parts):
        raise UsageError(f"--{lists[0]} cannot be combined with --{others[0]}.")
    is_narrow = matches or len(parts) == 1
    rows = options.row_limit(limit, format, table_default=_PART_ROWS if is_narrow else _REPORT_ROWS)
    with options.open_archive() as archive:
        if matches:
            aligned = archive.align_ops(baseline, run, limit=rows)
            columns = comparison_output.ALIGNMENT_COLUMNS
            output.print_rows(aligned, format, columns, empty="Neither run has ops.")
            return
        if figures:
            found = archive.compare_runs(baseline, run, thresholds)
            output.print_rows(found, format, comparison_output.figure_columns("figure"))
            return
        report = archive.compare(
            baseline, run, parts, rtol=rtol, atol=atol, thresholds=thresholds, limit=rows
        )
    if format is Format.TABLE:
        is_whole = source or limit == 0
        comparison_output.print_comparison(
            report, diff_limit=None if is_whole else _REPORT_DIFF_LINES
        )
    else:
        output.print_rows(report.to_rows(), format)
