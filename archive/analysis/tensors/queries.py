"""The tensors of one run, and their values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from archive.analysis import filters
from archive.analysis.filters import Steps
from archive.analysis.runs.doubts import doubts
from archive.analysis.runs.references import Run, RunRef, resolve, some_of, suggestion
from archive.db.client import Client, check_page
from archive.db.rows import Row, Rows
from archive.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_OUTPUTS = """
    SELECT o.output_id, o.kind, p.graph, p.op_name, p.op_type, o.slot AS output_slot,
        o.position AS output_position, d.name AS device,
        o.tensor_count, o.checked_count, o.nonfinite_count, o.first_step, o.last_step,
        o.first_nonfinite_step
    FROM outputs AS o
    LEFT JOIN ops AS p USING (run_id, op_id)
    LEFT JOIN devices AS d USING (run_id, device_id)
    WHERE o.run_id = %s
"""

# Within a step, a call's traces come before the outputs of that call.
_ORDER = "step NULLS FIRST, set_id, execution_seq, kind DESC, seq, output_position, output_id"

_VALUE = "SELECT dtype, shape, content FROM tensor_values WHERE run_id = %s AND value_digest = %s"


def tensor_name(tensor: Mapping[str, Any]) -> str:
    """`Log:0`; or `Split:?1` for the second recorded output, where its slot is unknown."""
    slot, position = tensor["output_slot"], tensor["output_position"]
    return f"{tensor['op_name']}:{f'?{position}' if slot is None else slot}"


def _names(output: Row) -> tuple[str, str]:
    return output["op_name"], tensor_name(output)


def why_no_value(tensor: Mapping[str, Any]) -> str | None:
    if tensor["is_value_kept"]:
        return None
    if tensor["is_value_kept"] is not None:
        return (
            f"it was left out at ingest, since its {tensor['value_bytes']:,} bytes are over"
            " --max-value-size; its statistics were kept"
        )
    if tensor["mode"] == "FULL_TENSOR":
        return "the dump holds no readable value for it"
    return f"{tensor['mode']} records none; dump with tensor_debug_mode='FULL_TENSOR'"


def _steps_spanned(outputs: list[Row], wanted: Steps, nonfinite: bool) -> range:
    start = "first_nonfinite_step" if nonfinite else "first_step"
    stepped = [output for output in outputs if output[start] is not None]
    first = min((output[start] for output in stepped), default=0)
    last = max((output["last_step"] for output in stepped), default=0)
    return range(max(first, filters.step_bounds(wanted)[0] or 0), last + 1)


def list_tensors(
    db: Client,
    run: RunRef,
    *,
    op: str | None = None,
    op_type: str | None = None,
    graph: str | None = None,
    step: Steps = None,
    device: str | None = None,
    nonfinite: bool = False,
    kind: str | None = None,
    seq: int | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> Rows:
    """Rows of `tensor_health` by step and then as recorded; those without a step come first.

    `op` is an op's name or `name:slot`, with or without `graph/` before it. It, `op_type` and
    `graph` may contain `*`.
    """
    check_page(limit, offset)
    if kind not in (None, "graph", "eager"):
        raise UsageError(f"A tensor's kind is graph or eager, not {kind!r}.")
    is_type, is_graph = map(filters.name_matcher, (op_type, graph))
    is_device = filters.device_matcher(device)
    with db.snapshot():
        found = resolve(db, run)
        outputs = db.query(_OUTPUTS, [found.run_id])
        chosen = [
            output
            for output in filters.ops_named(op, outputs, _names)
            if is_type(output["op_type"])
            and is_graph(output["graph"])
            and is_device(output["device"])
            and kind in (None, output["kind"])
        ]
        is_every_output = len(chosen) == len(outputs)
        rows = _page_of_tensors(
            db, found, chosen, is_every_output, step, nonfinite, seq, limit, offset
        )
        if not (rows or rows.hidden or offset):
            wanted = {"op_name": op, "op_type": op_type, "graph": graph, "device": device}
            rows = rows.with_notices(_why_no_tensors(db, found, outputs, chosen, wanted, nonfinite))
        return rows.with_notices(*doubts(db, found, of_health=nonfinite))


def tensor_value(
    db: Client, tensor: Mapping[str, Any], *, portable: bool = False
) -> "NDArray[Any]":
    """The value of a row of `tensors`.

    A `portable` array has a type that a .npy file can hold: bfloat16 becomes float32.
    """
    from archive.formats.errors import FormatError
    from archive.formats.tensors import values

    if why := why_no_value(tensor):
        raise UsageError(f"{tensor_name(tensor)} has no value in the archive: {why}.")
    with db.connected() as connection:
        key = [tensor["run_id"], tensor["value_digest"]]
        stored = connection.execute(_VALUE, key, binary=True).fetchone()
    if stored is None:
        raise UsageError(f"The run of {tensor_name(tensor)} has been pruned or deleted.")
    try:
        return (values.to_portable_array if portable else values.to_array)(*stored)
    except FormatError as error:
        raise UsageError(f"{tensor_name(tensor)} cannot be an array: {error}.") from error


def _page_of_tensors(
    db: Client,
    run: Run,
    outputs: list[Row],
    is_every_output: bool,
    step: Steps,
    nonfinite: bool,
    seq: int | None,
    limit: int | None,
    offset: int,
) -> Rows:
    conditions, bounds = filters.step_conditions(step)
    if seq is not None:
        conditions.append("seq = %(seq)s")
    rollups_can_count = not conditions and run.pruned_at is None
    conditions.append("run_id = %(id)s" if outputs else "false")
    if nonfinite:
        conditions.append("is_nonfinite")
    if not is_every_output:
        conditions.append("output_id = ANY(%(outputs)s::integer[])")
    where = " AND ".join(conditions)
    params = {
        **bounds,
        "id": run.run_id,
        "seq": seq,
        "outputs": [output["output_id"] for output in outputs],
        "limit": limit,
        "offset": offset,
    }
    near = where
    if limit is not None:
        steps = _steps_spanned(outputs, step, nonfinite)
        near = _first_steps_holding(db, offset + limit, steps, where, params)
    rows = db.query(
        f"SELECT * FROM tensor_health WHERE {near} ORDER BY {_ORDER}"
        " LIMIT %(limit)s OFFSET %(offset)s",
        params,
    )
    if len(rows) == limit:
        total = (
            sum(output["nonfinite_count" if nonfinite else "tensor_count"] for output in outputs)
            if rollups_can_count
            else db.value(f"SELECT count(*) FROM tensors WHERE {where}", params)
        )
        rows.hidden = max(0, total - offset - len(rows))
    return rows


def _first_steps_holding(
    db: Client, count: int, steps: range, where: str, params: Mapping[str, Any]
) -> str:
    """Narrows `where` to the steps that hold its first `count` rows, so that few are sorted."""
    width = 1
    while width < len(steps):
        near = f"{where} AND (step IS NULL OR step < {steps[width]})"
        if db.value(f"SELECT count(*) FROM tensors WHERE {near}", params) >= count:
            return near
        width *= 4
    return where


def _why_no_tensors(
    db: Client,
    run: Run,
    outputs: Rows,
    chosen: list[Row],
    wanted: Mapping[str, str | None],
    nonfinite: bool,
) -> str:
    if run.pruned_at is not None:
        return filters.pruned_notice(run.name, "tensors")
    if not outputs:
        return f"{run.name} has no recorded tensors: `tfarchive show` says what it has."
    if not chosen:
        return _why_no_output(db, run, outputs, wanted)
    if nonfinite and not any(output["checked_count"] for output in chosen):
        return "Whether these tensors hold inf or NaN was not recorded."
    if nonfinite and not any(output["nonfinite_count"] for output in chosen):
        checked = sum(output["checked_count"] for output in chosen)
        return f"No inf or NaN among the checked tensors ({checked:,})."
    steps = [o[end] for o in chosen for end in ("first_step", "last_step") if o[end] is not None]
    span = filters.describe_steps(min(steps, default=None), max(steps, default=None))
    return f"No tensor matches. These ops were recorded in {span}."


def _why_no_output(db: Client, run: Run, outputs: Rows, wanted: Mapping[str, str | None]) -> str:
    for column, pattern in wanted.items():
        known = sorted({name for name in outputs.column(column) if name is not None})
        matcher = filters.device_matcher if column == "device" else filters.name_matcher
        if pattern is None or any(map(matcher(pattern), known)):
            continue
        if column == "op_name" and filters.ops_named(pattern, outputs, _names):
            continue
        if column == "op_name" and db.value(
            "SELECT true FROM ops WHERE run_id = %s AND %s IN (op_name, graph || '/' || op_name)",
            [run.run_id, pattern],
        ):
            return f"The op {pattern!r} is in {run.name}, but none of its outputs was recorded."
        hint = suggestion(pattern, known) or f": it has {some_of(known) or 'none'}."
        return f"No tensor of {run.name} has the {column.replace('_', ' ')} {pattern!r}{hint}"
    return "No tensor matches all of these filters."
