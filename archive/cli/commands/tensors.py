"""The tensors of a run, and their values."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from archive import parsing, text
from archive.analysis.filters import TensorKind
from archive.analysis.tensors.descriptions import (
    brief_health,
    tensor_name,
    tensor_type,
    why_no_value,
)
from archive.cli import options, output
from archive.cli.output import Column, Format
from archive.db.rows import Row, Rows
from archive.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from archive import Archive

app = typer.Typer()


@app.command()
def tensors(
    run: options.RunArgument,
    op: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="An op or one output: Log, Split:1, 'dense_1/*'."),
    ] = None,
    op_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="An op type: MatMul.")
    ] = None,
    graph: Annotated[str | None, typer.Option(metavar="NAME", help="Only this graph.")] = None,
    step: options.StepOption = None,
    device: options.DeviceOption = None,
    nonfinite: Annotated[
        bool, typer.Option("--nonfinite", "--non-finite", help="Only those with inf or NaN.")
    ] = False,
    kind: Annotated[
        TensorKind | None, typer.Option(help="Only graph or only eager tensors.")
    ] = None,
    seq: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The record with this position.")
    ] = None,
    value: Annotated[
        bool, typer.Option("--value", help="Print the values, which FULL_TENSOR dumps have.")
    ] = False,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the one matching value to a .npy file."),
    ] = None,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """List a run's tensors, or print or save their values.

    They come by step, and then as recorded. JSON and CSV have every column of the view
    tensor_health.
    """
    with options.open_archive() as archive:
        rows = archive.tensors(
            run,
            op=op,
            op_type=op_type,
            graph=graph,
            step=parsing.parse_steps(step),
            device=device,
            nonfinite=nonfinite,
            kind=kind,
            seq=seq,
            limit=1 if save else options.row_limit(limit, format, table_default=5 if value else 50),
        )
        if save is not None:
            _save(archive, rows, save)
        elif not value:
            is_table = bool(rows) and format is Format.TABLE
            called = archive.called_functions(rows[0]["run_id"]) if is_table else []
            _print_list(rows, format, called)
        elif format is Format.TABLE:
            _print_values(archive, rows)
        else:
            output.print_rows(_with_values(archive, rows), format)


def _print_list(rows: Rows, format: Format, called: list[list[str]]) -> None:
    stepped = {
        each["graph"] for each in rows if each["kind"] == "graph" and each["step"] is not None
    }
    # Without its graph, step 0 of validation passes for the start of training.
    has_other_steps = len(called) > 1 and bool(stepped - set(called[0]))
    if has_other_steps:
        rows = rows.with_notices("Each function counts its own steps; --graph picks one.")
    ops = {(tensor["graph"], tensor["op_name"]) for tensor in rows}
    names_repeat = len(ops) > len({name for _, name in ops})
    devices_vary = len(set(rows.column("device")) - {None}) > 1
    rounded = partial(text.number, digits=3)
    columns = [
        Column("step"),
        Column("seq"),
        Column("tensor", tensor_name),
        *([Column("graph")] if names_repeat or has_other_steps else []),
        *([Column("device", render=text.short_device, minor=True)] if devices_vary else []),
        Column("type", tensor_type, optional=True, minor=True),
        Column("health", brief_health),
        Column("line", _line, optional=True, minor=True),
        Column("min", "minimum", rounded, optional=True, minor=True),
        Column("max", "maximum", rounded, optional=True, minor=True),
        Column("mean", "mean", rounded, optional=True, minor=True),
    ]
    output.print_rows(rows, format, columns)


def _line(tensor: Row) -> str | None:
    return text.code_place(tensor["file"], tensor["line"]) if tensor["file"] else None


def _print_values(archive: "Archive", rows: Rows) -> None:
    import numpy as np

    if rows and "FULL_TENSOR" not in rows.column("mode"):
        raise UsageError(f"These tensors have no values: {why_no_value(rows[0])}.")
    for index, tensor in enumerate(rows):
        if index:
            output.say()
        step = None if tensor["step"] is None else f"step {tensor['step']}"
        facts = (
            step,
            f"seq {tensor['seq']}",
            tensor["graph"],
            tensor_type(tensor),
            brief_health(tensor),
        )
        output.say("  ".join([tensor_name(tensor), *filter(None, facts)]))
        try:
            array = _array(archive, tensor)
        except UsageError as error:
            output.say(str(error))
            continue
        for line in np.array2string(array, separator=", ").splitlines():
            output.say(line)
        if array.size > np.get_printoptions()["threshold"]:
            output.notice("The middle is left out; --save and --format json give it all.")
    output.print_notices(rows)


def _array(archive: "Archive", tensor: Row) -> "NDArray[Any]":
    """Reads a value, with numbers in a type that NumPy prints well and strings unpadded."""
    return archive.value(tensor, portable=tensor["dtype"] != "string")


def _with_values(archive: "Archive", rows: Rows) -> Rows:
    notices: dict[str, None] = {}

    def listed(tensor: Row) -> Any:
        try:
            return _jsonable(_array(archive, tensor).tolist())
        except UsageError as error:
            notices[str(error)] = None
            return None

    tuples = [(*tensor.values(), listed(tensor)) for tensor in rows]
    return Rows(
        [*rows.columns, "value"], tuples, hidden=rows.hidden, notices=[*rows.notices, *notices]
    )


def _jsonable(value: Any) -> Any:
    if isinstance(value, list):
        return [_jsonable(item) for item in value]
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _save(archive: "Archive", rows: Rows, path: Path) -> None:
    import numpy as np

    if not rows:
        raise UsageError(rows.notices[0])
    if rows.hidden:
        raise UsageError(
            f"--save needs one tensor, and {rows.hidden + 1:,} match:"
            " narrow them with --op NAME:SLOT, --step, --graph or --seq."
        )
    array = archive.value(rows[0], portable=True)
    with output.created(path) as file:  # Given a name, NumPy would add a suffix to it.
        np.save(file, array, allow_pickle=False)
    output.notice(f"Saved {tensor_name(rows[0])} to {path} as {array.dtype}{list(array.shape)}.")
