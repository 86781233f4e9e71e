"""What ran, and from which line: `executions` and `stack`."""

from itertools import groupby
from typing import Annotated

import typer

from archive import parsing, text
from archive.analysis.filters import ExecutionKind
from archive.cli import options, output
from archive.cli.output import Column, Format
from archive.db.rows import Row, Rows

app = typer.Typer()


@app.command()
def executions(
    run: options.RunArgument,
    op: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="An op type or a function: MatMul, train_step, 'Conv*'."),
    ] = None,
    step: options.StepOption = None,
    device: options.DeviceOption = None,
    nonfinite: Annotated[
        bool,
        typer.Option("--nonfinite", "--non-finite", help="Only those that returned inf or NaN."),
    ] = False,
    kind: Annotated[
        ExecutionKind | None, typer.Option(help="Only eager ops or only calls.")
    ] = None,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """List a run's eager ops and function calls.

    JSON and CSV have every column of the view execution_details.
    """
    with options.open_archive() as archive:
        rows = archive.executions(
            run,
            op=op,
            step=parsing.parse_steps(step),
            device=device,
            nonfinite=nonfinite,
            kind=kind,
            limit=options.row_limit(limit, format, table_default=50),
        )
    where = [Column("set", "set_id"), Column("device", render=text.short_device)]
    columns = [
        Column("seq"),
        Column("step"),
        Column("op", "op_type"),
        *(column for column in where if len(set(column.values(rows)) - {None}) > 1),
        Column("outputs", "num_outputs"),
        Column("nonfinite", "nonfinite_outputs"),
        Column("line", lambda row: text.code_place(row["file"], row["line"])),
    ]
    output.print_rows(rows, format, columns)


@app.command()
def stack(
    run: options.RunArgument,
    op: Annotated[str | None, typer.Argument(metavar="OP", help="The op's name.")] = None,
    graph: Annotated[
        str | None, typer.Option(metavar="NAME", help="Chooses between ops of one name.")
    ] = None,
    execution: Annotated[
        int | None, typer.Option(metavar="SEQ", min=0, help="An execution, in place of an op.")
    ] = None,
    set_id: Annotated[
        int | None,
        typer.Option("--set", metavar="ID", help="The execution's process, if there are several."),
    ] = None,
    every_frame: Annotated[bool, typer.Option("--all", help="Show library frames too.")] = False,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Show where an op was built or executed, with source lines.

    The innermost frame comes last. JSON and CSV have every frame, as in the view op_stacks.
    """
    with options.open_archive() as archive:
        frames = archive.stack(run, op, graph=graph, execution=execution, set_id=set_id)
    if format is Format.TABLE and frames:
        _print_stack(frames, fold=not every_frame and "user" in frames.column("owner"))
        output.print_notices(frames)
    else:
        output.print_rows(frames, format)


def _print_stack(frames: Rows, *, fold: bool) -> None:
    op = frames[0]
    op_type = f" ({op['op_type']})" if op["op_type"] not in (None, op["op_name"]) else ""
    graph = "" if op["graph"] == "(eager)" else f" in {op['graph']}"
    output.say(f"{op['op_name']}{op_type}{graph}, innermost frame last")
    for owner, group in groupby(frames, _owner):
        if owner == "missing" or (fold and owner == "library"):
            output.say(f"  ... {text.plural(len(list(group)), f'{owner} frame')}")
            continue
        for frame in group:
            place = f"{frame['file'] or '(unknown file)'}:{text.cell(frame['line'])}"
            output.say(f"  {place} in {frame['function']}")
            if frame["code"]:
                output.say(f"      {frame['code']}")
    if fold and "library" in frames.column("owner"):
        output.notice("--all shows the library frames.")


def _owner(frame: Row) -> str | None:
    return "missing" if frame["function"] is None else frame["owner"]
