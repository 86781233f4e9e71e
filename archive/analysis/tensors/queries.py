"""The tensors of one run, and their values."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from archive.analysis import filters
from archive.analysis.filters import IN_STEPS, Filter, TensorKind
from archive.analysis.runs.queries import caveat_notices
from archive.analysis.runs.references import Run, RunRef, resolve, some_of, suggestion
from archive.analysis.tensors.descriptions import Tensor, tensor_name, why_no_value
from archive.db.client import Client, check_page
from archive.db.rows import Row, Rows
from archive.errors import UsageError
from archive.formats.errors import FormatError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_OUTPUTS = """
    SELECT output_id, kind, graph, op_name, op_type, output_slot, output_position, device,
        tensor_count, checked_count, nonfinite_count, first_step, last_step, first_nonfinite_step
    FROM _named_outputs WHERE run_id = %s
"""
# The test of cardinality lets the planner see that no outputs mean no rows.
_MATCHES = f"""
    run_id = %(id)s AND {IN_STEPS}
    AND (%(before)s::integer IS NULL OR step IS NULL OR step < %(before)s)
    AND (%(seq)s::bigint IS NULL OR seq = %(seq)s)
    AND (is_nonfinite OR NOT %(nonfinite)s)
    AND (%(outputs)s::integer[] IS NULL
        OR cardinality(%(outputs)s::integer[]) > 0 AND output_id = ANY(%(outputs)s::integer[]))
"""
# Within a step, a call's traces come before the outputs of that call.
_TENSORS = f"""
    SELECT * FROM tensor_health WHERE {_MATCHES}
    ORDER BY step NULLS FIRST, set_id, execution_seq, kind DESC, seq, output_position, output_id
"""
_COUNT = f"SELECT count(*) FROM tensors WHERE {_MATCHES}"
_HAS_OP = "SELECT true FROM ops WHERE run_id = %s AND %s IN (op_name, graph || '/' || op_name)"
_VALUE = "SELECT dtype, shape, content FROM tensor_values WHERE run_id = %s AND value_digest = %s"


def list_tensors(db: Client, ref: RunRef, wanted: Filter) -> Rows:
    """Lists the rows of `tensor_health` that match, or says why none does."""
    check_page(wanted.limit, wanted.offset)
    filters.check_choice(wanted.kind, TensorKind, "A tensor's kind is")
    with db.snapshot():
        run = resolve(db, ref)
        outputs = db.query(_OUTPUTS, [run.run_id])
        chosen = _matching_outputs(outputs, wanted)
        params = {
            **asdict(wanted.steps),
            "id": run.run_id,
            "before": None,
            "seq": wanted.seq,
            "nonfinite": bool(wanted.nonfinite),
            "outputs": None if len(chosen) == len(outputs) else [o["output_id"] for o in chosen],
        }

        def count_all() -> int:
            if wanted.steps.is_whole_run and wanted.seq is None and run.pruned_at is None:
                rollup = "nonfinite_count" if wanted.nonfinite else "tensor_count"
                return sum(output[rollup] for output in chosen)
            return int(db.value(_COUNT, params))

        before = _step_after_page(db, chosen, wanted, params)
        rows = read_page(db, _TENSORS, params | {"before": before}, wanted, count_all)
        if filters.found_nothing(rows, wanted.offset):
            rows = rows.with_notices(_why_no_tensors(db, run, outputs, chosen, wanted))
        return rows.with_notices(*caveat_notices(db, run, of_health=wanted.nonfinite))


def read_page(
    db: Client, statement: str, params: dict[str, Any], wanted: Filter, count_all: Callable[[], int]
) -> Rows:
    """Reads one page of what can be millions of rows. `Client.query` would compute them all."""
    page = {"limit": wanted.limit, "offset": wanted.offset}
    rows = db.query(f"{statement} LIMIT %(limit)s OFFSET %(offset)s", params | page)
    if len(rows) == wanted.limit:
        rows.hidden = max(0, count_all() - wanted.offset - len(rows))
    return rows


def tensor_value(db: Client, tensor: Tensor, *, portable: bool) -> "NDArray[Any]":
    """Reads a tensor's stored value as an array."""
    from archive.formats.tensors import values  # NumPy is slow to import.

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


def _names(output: Row) -> tuple[str, str]:
    return output["op_name"], tensor_name(output)


def _matching_outputs(outputs: Rows, wanted: Filter) -> list[Row]:
    is_type, is_graph = map(filters.name_matcher, (wanted.op_type, wanted.graph))
    is_device = filters.device_matcher(wanted.device)
    return [
        output
        for output in filters.ops_named(wanted.op, outputs, _names)
        if is_type(output["op_type"])
        and is_graph(output["graph"])
        and is_device(output["device"])
        and wanted.kind in (None, output["kind"])
    ]


def _step_after_page(
    db: Client, outputs: list[Row], wanted: Filter, params: dict[str, Any]
) -> int | None:
    """Finds an early step before which the page ends, so that few rows have to be sorted."""
    start = "first_nonfinite_step" if wanted.nonfinite else "first_step"
    stepped = [output for output in outputs if output[start] is not None]
    first = min((output[start] for output in stepped), default=0)
    last = max((output["last_step"] for output in stepped), default=0)
    steps = range(max(first, wanted.steps.first or 0), last + 1)
    width = 1
    while wanted.limit is not None and width < len(steps):
        if db.value(_COUNT, params | {"before": steps[width]}) >= wanted.offset + wanted.limit:
            return steps[width]
        width *= 4
    return None


def _why_no_tensors(db: Client, run: Run, outputs: Rows, chosen: list[Row], wanted: Filter) -> str:
    if run.pruned_at is not None:
        return filters.pruned_notice(run.name, "tensors")
    if not outputs:
        return f"{run.name} has no recorded tensors: `tfarchive show` says what it has."
    if not chosen:
        return _why_no_output(db, run, outputs, wanted)
    if wanted.nonfinite and not any(output["checked_count"] for output in chosen):
        return "Whether these tensors hold inf or NaN was not recorded."
    if wanted.nonfinite and not any(output["nonfinite_count"] for output in chosen):
        checked = sum(output["checked_count"] for output in chosen)
        return f"No inf or NaN among the checked tensors ({checked:,})."
    span = filters.describe_span(o[end] for o in chosen for end in ("first_step", "last_step"))
    return f"No tensor matches. These ops were recorded in {span}."


def _why_no_output(db: Client, run: Run, outputs: Rows, wanted: Filter) -> str:
    """Names the first filter that matches nothing even by itself."""
    is_op_known = bool(filters.ops_named(wanted.op, outputs, _names))
    if not is_op_known and db.value(_HAS_OP, [run.run_id, wanted.op]):
        return f"The op {wanted.op!r} is in {run.name}, but none of its outputs was recorded."
    for column, pattern, matcher in (
        ("op_name", None if is_op_known else wanted.op, filters.name_matcher),
        ("op_type", wanted.op_type, filters.name_matcher),
        ("graph", wanted.graph, filters.name_matcher),
        ("device", wanted.device, filters.device_matcher),
    ):
        known = sorted({name for name in outputs.column(column) if name is not None})
        if pattern is None or any(map(matcher(pattern), known)):
            continue
        hint = suggestion(pattern, known) or f": it has {some_of(known) or 'none'}."
        return f"No tensor of {run.name} has the {column.replace('_', ' ')} {pattern!r}{hint}"
    return "No tensor matches all of these filters."
