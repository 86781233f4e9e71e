"""The eager ops and function calls of one run, and the stacks of its ops."""

import re
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial

from archive import text
from archive.analysis import filters
from archive.analysis.filters import IN_STEPS, ExecutionKind, Filter
from archive.analysis.runs.queries import caveat_notices
from archive.analysis.runs.references import Run, RunRef, resolve, some_of, suggestion
from archive.analysis.tensors.queries import read_page
from archive.db.client import Client, check_page
from archive.db.rows import Row, Rows
from archive.errors import UsageError

_OPS = """
    SELECT p.op_id, p.kind, p.graph, p.op_name, p.stack_id, s.file, s.line
    FROM ops AS p LEFT JOIN stacks AS s USING (run_id, stack_id)
    WHERE p.run_id = %s AND p.kind = ANY(%s) ORDER BY p.kind DESC, p.position, p.graph, p.op_id
"""
_MATCHING = f"""
    FROM execution_details
    WHERE run_id = %(id)s AND {IN_STEPS}
        AND (%(ops)s::bigint[] IS NULL OR op_id = ANY(%(ops)s::bigint[]))
        AND (%(devices)s::text[] IS NULL OR device = ANY(%(devices)s::text[]))
        AND (nonfinite_outputs > 0 OR NOT %(nonfinite)s)
"""
_EXECUTIONS = f"SELECT * {_MATCHING} ORDER BY set_id, seq"
_FIRST_EXECUTIONS = """
    SELECT op_id, min(seq) FROM executions WHERE run_id = %s AND op_id = ANY(%s::bigint[])
    GROUP BY op_id
"""
STACK_FRAMES = "SELECT * FROM op_stacks WHERE run_id = %s AND op_id = %s ORDER BY depth"
_CALL = re.compile(r"__(?:inference|forward|backward)_(.+)_[0-9]+")


def list_executions(db: Client, ref: RunRef, wanted: Filter) -> Rows:
    """Lists the rows of `execution_details` that match, or says why none does."""
    check_page(wanted.limit, wanted.offset)
    filters.check_choice(wanted.kind, ExecutionKind, "An execution's kind is")
    with db.snapshot():
        run = resolve(db, ref)
        params = {
            **asdict(wanted.steps),
            "id": run.run_id,
            "ops": _matching_ops(db, run, wanted),
            "devices": None if wanted.device is None else _matching_devices(db, run, wanted.device),
            "nonfinite": bool(wanted.nonfinite),
        }
        count_all = partial(db.value, f"SELECT count(*) {_MATCHING}", params)
        rows = read_page(db, _EXECUTIONS, params, wanted, count_all)
        if filters.found_nothing(rows, wanted.offset):
            rows = rows.with_notices(_why_no_executions(db, run))
        return rows.with_notices(*caveat_notices(db, run, of_health=wanted.nonfinite))


def op_stack(
    db: Client,
    ref: RunRef,
    op: str | None,
    graph: str | None,
    execution: int | None,
    set_id: int | None,
) -> Rows:
    """Finds an op by name, or an execution by its seq, and gives its stack."""
    if op is None and execution is None:
        raise UsageError("Name an op, or an execution with --execution SEQ.")
    with db.snapshot():
        run = resolve(db, ref)
        if execution is None:
            op_id = _one_op(db, run, op or "", graph)
        else:
            op_id = _op_of_execution(db, run, execution, set_id)
        frames = db.query(STACK_FRAMES, [run.run_id, op_id])
    if frames and execution is not None and not _ops_named(op, [frames[0]]):
        raise UsageError(f"Execution {execution} is {frames[0]['op_name']!r}, not {op!r}.")
    if not frames:
        return frames.with_notices("The dump holds no stack for this op.")
    if missing := frames.column("file").count(None):
        return frames.with_notices(
            f"The dump has no source file for {missing} of these {len(frames)} frames,"
            " as when a program is killed or still running."
        )
    return frames


def _names(op: Row) -> tuple[str, ...]:
    """Gives the names of an op: the call __inference_train_step_194 is also train_step."""
    call = _CALL.fullmatch(op["op_name"])
    return (op["op_name"], call[1]) if call else (op["op_name"],)


def _ops_named(pattern: str | None, ops: Iterable[Row]) -> list[Row]:
    return filters.ops_named(pattern and filters.without_slot(pattern), ops, _names)


def _matching_ops(db: Client, run: Run, wanted: Filter) -> list[int] | None:
    """Gives the ids of the wanted ops, or None if any will do."""
    if wanted.op is None and wanted.kind is None:
        return None
    ops = db.query(_OPS, [run.run_id, [wanted.kind] if wanted.kind else ["eager", "call"]])
    return [op["op_id"] for op in _ops_named(wanted.op, ops)]


def _matching_devices(db: Client, run: Run, part: str) -> list[str]:
    names = db.query("SELECT name FROM devices WHERE run_id = %s", [run.run_id]).column("name")
    return list(filter(filters.device_matcher(part), names))


def _why_no_executions(db: Client, run: Run) -> str:
    if run.pruned_at is not None:
        return filters.pruned_notice(run.name, "executions")
    total = db.value("SELECT executions FROM run_totals WHERE run_id = %s", [run.run_id])
    if total:
        return f"No execution matches; {run.name} has {total:,}."
    return f"{run.name} has no recorded executions: `tfarchive show` says what it has."


def _op_of_execution(db: Client, run: Run, seq: int, set_id: int | None) -> int:
    candidates = db.query(
        "SELECT set_id, op_id FROM executions WHERE run_id = %s AND seq = %s"
        " AND set_id = coalesce(%s, set_id) ORDER BY set_id",
        [run.run_id, seq, set_id],
    )
    if not candidates:
        raise UsageError(_why_no_executions(db, run))
    if len(set(candidates.column("op_id"))) > 1:
        choices = some_of([f"--set {row['set_id']}" for row in candidates])
        raise UsageError(f"Several processes have an execution {seq}; choose one: {choices}.")
    return int(candidates[0]["op_id"])


def _one_op(db: Client, run: Run, name: str, graph: str | None) -> int:
    ops = db.query(_OPS, [run.run_id, ["graph", "eager", "call"]])
    if not ops:
        raise UsageError(f"{run.name} has no stacks: only a debugger dump records them.")
    named = [op for op in ops if op["op_name"] == name] or _ops_named(name, ops)
    if not named:
        hint = suggestion(name, sorted(set(ops.column("op_name"))))
        raise UsageError(f"{run.name} has no op {name!r}{hint or '.'}")
    is_graph = filters.name_matcher(graph)
    chosen = [op for op in named if is_graph(op["graph"])]
    if len({op["stack_id"] for op in chosen}) == 1:
        return int(chosen[0]["op_id"])
    trouble = f"names {len(chosen)} ops" if chosen else f"is not in the graph {graph!r}"
    raise UsageError(f"{name!r} {trouble}; choose one: {_choices(db, run, chosen or named)}.")


def _choices(db: Client, run: Run, ops: list[Row]) -> str:
    """Lists the option that would choose each of these ops."""
    first = dict(db.query(_FIRST_EXECUTIONS, [run.run_id, [o["op_id"] for o in ops]]).tuples)
    choices = []
    for op in ops:
        seq = first.get(op["op_id"])
        option = f"--graph {op['graph']!r}" if seq is None else f"--execution {seq}"
        place = f" ({text.code_place(op['file'], op['line'])})" if op["file"] else ""
        choices.append(option + place)
    return some_of(choices)
