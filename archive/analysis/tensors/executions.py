"""The eager ops and function calls of one run, and the stacks of its ops."""

import re
from collections.abc import Iterable

from archive.analysis import filters
from archive.analysis.filters import Steps
from archive.analysis.runs.doubts import doubts
from archive.analysis.runs.references import Run, RunRef, resolve, some_of, suggestion
from archive.db.client import Client, check_page
from archive.db.rows import Row, Rows
from archive.errors import UsageError

_OPS = """
    SELECT p.op_id, p.kind, p.graph, p.op_name, p.stack_id, s.file, s.line
    FROM ops AS p LEFT JOIN stacks AS s USING (run_id, stack_id)
    WHERE p.run_id = %s AND p.kind = ANY(%s) ORDER BY p.kind DESC, p.position, p.graph, p.op_id
"""
_FIRST_EXECUTIONS = """
    SELECT op_id, min(seq) FROM executions WHERE run_id = %s AND op_id = ANY(%s::bigint[])
    GROUP BY op_id
"""
_FRAMES = "SELECT * FROM op_stacks WHERE run_id = %s AND op_id = %s ORDER BY depth"
_CALL = re.compile(r"__(?:inference|forward|backward)_(.+)_[0-9]+")


def _names(op: Row) -> tuple[str, ...]:
    """The call __inference_train_step_194 also answers to train_step."""
    call = _CALL.fullmatch(op["op_name"])
    return (op["op_name"], call[1]) if call else (op["op_name"],)


def _ops_named(pattern: str | None, ops: Iterable[Row]) -> list[Row]:
    return filters.ops_named(pattern and filters.without_slot(pattern), ops, _names)


def list_executions(
    db: Client,
    run: RunRef,
    *,
    op: str | None = None,
    step: Steps = None,
    device: str | None = None,
    nonfinite: bool = False,
    kind: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> Rows:
    """Rows of `execution_details`, as recorded.

    `op` is an op's type or a called function's name, and may contain `*`.
    """
    check_page(limit, offset)
    if kind not in (None, "eager", "call"):
        raise UsageError(f"An execution's kind is eager or call, not {kind!r}.")
    with db.snapshot():
        found = resolve(db, run)
        conditions, bounds = filters.step_conditions(step)
        conditions.append("run_id = %(id)s")
        params: dict[str, object] = {**bounds, "id": found.run_id}
        if op is not None or kind is not None:
            conditions.append("op_id = ANY(%(ops)s::bigint[])")
            params["ops"] = _executed_ops(db, found, op, kind)
        if device is not None:
            conditions.append("device = ANY(%(devices)s::text[])")
            names = db.query("SELECT name FROM devices WHERE run_id = %s", [found.run_id])
            params["devices"] = list(filter(filters.device_matcher(device), names.column("name")))
        if nonfinite:
            conditions.append("nonfinite_outputs > 0")
        source = f"FROM execution_details WHERE {' AND '.join(conditions)}"
        rows = db.query(
            f"SELECT * {source} ORDER BY set_id, seq LIMIT %(limit)s OFFSET %(offset)s",
            {**params, "limit": limit, "offset": offset},
        )
        if len(rows) == limit:
            total = db.value(f"SELECT count(*) {source}", params)
            rows.hidden = max(0, total - offset - len(rows))
        if not (rows or rows.hidden or offset):
            rows = rows.with_notices(_why_no_executions(db, found))
        return rows.with_notices(*doubts(db, found, of_health=nonfinite))


def op_stack(
    db: Client,
    run: RunRef,
    op: str | None = None,
    *,
    graph: str | None = None,
    execution: int | None = None,
    set_id: int | None = None,
) -> Rows:
    """Rows of `op_stacks`, outermost first, for an op by name or an execution by its seq.

    `graph` chooses between ops of one name, and `set_id` between the processes of a run.
    """
    if op is None and execution is None:
        raise UsageError("Name an op, or an execution with --execution SEQ.")
    with db.snapshot():
        found = resolve(db, run)
        if execution is None:
            op_id = _one_op(db, found, op or "", graph)
        else:
            op_id = _op_of_execution(db, found, execution, set_id)
        frames = db.query(_FRAMES, [found.run_id, op_id])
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


def _executed_ops(db: Client, run: Run, op: str | None, kind: str | None) -> list[int]:
    ops = db.query(_OPS, [run.run_id, [kind] if kind else ["eager", "call"]])
    return [row["op_id"] for row in _ops_named(op, ops)]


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
    first = dict(db.query(_FIRST_EXECUTIONS, [run.run_id, [o["op_id"] for o in ops]]).tuples)
    choices = []
    for op in ops:
        seq = first.get(op["op_id"])
        option = f"--graph {op['graph']!r}" if seq is None else f"--execution {seq}"
        place = f" ({op['file'].rpartition('/')[2]}:{op['line']})" if op["file"] else ""
        choices.append(option + place)
    return some_of(choices)
