"""One tensor with what fed it, what it fed, and the code that made it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime

from archive.analysis.filters import AT_STEP
from archive.analysis.runs.references import Run, RunRef, resolve
from archive.analysis.tensors.addresses import has_output_key
from archive.analysis.tensors.descriptions import SEVERITY
from archive.analysis.tensors.executions import STACK_FRAMES
from archive.analysis.tensors.graph_edges import GraphEdges, Neighbour
from archive.analysis.tensors.heat_maps import TENSOR_BUDGET
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.errors import UsageError

# Eager tensor ids have no index, so an op's neighbours are sought among this many executions.
_EAGER_REACH = 20_000
_MOST_NEIGHBOURS = 12
_MOST_EAGER_CONSUMERS = 50
_NEARBY_STEPS = 4


@dataclass(frozen=True)
class TensorRequest:
    """Which tensor is asked for, as `Archive.neighbourhood` describes it."""

    step: int | None
    output_id: int | None
    op_id: int | None
    slot: int | None
    seq: int | None
    output_key: str | None
    recorded_at: datetime | None


@dataclass(frozen=True)
class Neighbourhood:
    """A tensor with its inputs, its consumers and its stack.

    `output` is the rollup. `tensor` is None if the output made none in that step.
    An op in a loop makes several tensors in a step: `repeats` counts them, and
    `previous_seq` and `next_seq` lead to those beside this one.
    """

    output: Row
    step: int | None
    tensor: Row | None
    repeats: int
    repeat_number: int
    previous_seq: int | None
    next_seq: int | None
    inputs: list[Neighbour]
    consumers: list[Neighbour]
    has_more_inputs: bool
    has_more_consumers: bool
    stack: Rows
    nearby_steps: Rows


_OUTPUTS = """
    SELECT o.*, p.file, p.line, p.function, p.code
    FROM _named_outputs AS o LEFT JOIN op_details AS p USING (run_id, op_id)
    WHERE run_id = %(id)s AND (output_id = %(output)s OR op_id = ANY(%(ops)s::bigint[]))
    ORDER BY nonfinite_count = 0, output_position, output_id
"""
_CALL_OPS = "SELECT op_id FROM ops WHERE run_id = %s AND kind = 'call'"
_WORST = f"""
    SELECT output_id, step, seq FROM tensors
    WHERE run_id = %(id)s AND {AT_STEP} AND output_id = ANY(%(outputs)s::integer[])
    ORDER BY {SEVERITY}, seq, output_id LIMIT 1
"""
# Repairing a damaged file renumbers the records after the damage, so a time outweighs a seq.
_RECORDS = f"""
    SELECT output_id, step, seq FROM tensors
    WHERE run_id = %(id)s AND (%(any_step)s OR {AT_STEP})
        AND output_id = ANY(%(outputs)s::integer[])
        AND CASE WHEN %(time)s::timestamptz IS NULL THEN seq = %(seq)s
            ELSE _moment(wall_time) = %(time)s END
    ORDER BY {SEVERITY}, output_id
"""
_REPEATS = f"""
    SELECT * FROM (
        SELECT seq, count(*) OVER () AS repeats, row_number() OVER w AS number,
            lag(seq) OVER w AS previous_seq, lead(seq) OVER w AS next_seq,
            row_number() OVER (PARTITION BY execution_seq ORDER BY seq) AS number_in_call,
            count(*) OVER (PARTITION BY execution_seq) AS repeats_in_call
        FROM tensors WHERE run_id = %(id)s AND {AT_STEP} AND output_id = %(output)s
        WINDOW w AS (ORDER BY seq)
    ) AS t
    WHERE seq = %(seq)s
"""
_TENSORS = f"""
    SELECT * FROM tensor_health
    WHERE run_id = %(id)s AND {AT_STEP} AND output_id = ANY(%(outputs)s::integer[])
        AND seq = ANY(%(seqs)s::integer[])
    ORDER BY output_position, output_id
"""
_NEARBY = f"""
    SELECT DISTINCT ON (step) * FROM tensor_health
    WHERE run_id = %s AND output_id = %s AND step BETWEEN %s AND %s
    ORDER BY step NULLS FIRST, {SEVERITY}, seq
"""
# Record order says little when ops run in parallel, but in one call the n-th tensor of an op goes
# with the n-th of its neighbour.
_PARTNERS = f"""
    SELECT output_id, count(*) AS repeats,
        (array_agg(seq ORDER BY seq))[least(%(number)s, count(*))::integer] AS seq
    FROM tensors
    WHERE run_id = %(id)s AND {AT_STEP} AND output_id = ANY(%(outputs)s::integer[])
        AND execution_seq IS NOT DISTINCT FROM %(call)s::integer
    GROUP BY output_id
"""
_OUTPUTS_OF_OPS = """
    SELECT output_id FROM outputs
    WHERE run_id = %s AND set_id = %s AND op_id = ANY(%s::bigint[])
"""
_EAGER = """
    SELECT e.seq, e.step, e.op_id, p.op_name, p.op_type, e.output_tensor_ids
    FROM executions AS e LEFT JOIN ops AS p USING (run_id, op_id)
    WHERE e.run_id = %s AND e.set_id = %s AND e.seq BETWEEN %s AND %s AND e.{ids} && %s::bigint[]
    ORDER BY e.seq LIMIT %s
"""
_CALL = """
    SELECT e.seq, e.step, e.op_id, e.num_outputs, p.graph_id
    FROM executions AS e JOIN ops AS p USING (run_id, op_id)
    JOIN ops AS inside USING (run_id, graph_id)
    WHERE run_id = %s AND e.set_id = %s AND e.seq = %s AND inside.op_id = %s
"""


def neighbourhood(db: Client, ref: RunRef, wanted: TensorRequest) -> Neighbourhood:
    """Finds one tensor, and gathers what lies around it."""
    with db.snapshot():
        run = resolve(db, ref)
        outputs = _candidate_outputs(db, run, wanted)
        output = next((o for o in outputs.values() if wanted.op_id in (None, o["op_id"])), None)
        step, tensor, repeat = wanted.step, None, None
        if place := _locate(db, run, outputs, wanted):
            output_id, step, seq = place["output_id"], place["step"], place["seq"]
            output = outputs[output_id]
            params = {"id": run.run_id, "output": output_id, "step": step, "seq": seq}
            repeat = db.row(_REPEATS, params)
            (tensor,) = _tensors_at(db, run, step, {output_id: seq})
        if output is None:
            raise UsageError(f"{run.name} has no such op output.")
        if output["kind"] == "graph":
            inputs, consumers = _graph_neighbours(db, run, output, tensor, repeat)
        else:
            inputs, consumers = _eager_neighbours(db, run, tensor) if tensor else ([], [])
        stack = db.query(STACK_FRAMES, [run.run_id, output["op_id"]])
        nearby_steps = _nearby_steps(db, run, output, step)
    return Neighbourhood(
        output=output,
        step=step,
        tensor=tensor,
        repeats=repeat["repeats"] if repeat else 0,
        repeat_number=repeat["number"] if repeat else 0,
        previous_seq=repeat["previous_seq"] if repeat else None,
        next_seq=repeat["next_seq"] if repeat else None,
        inputs=_shortened(inputs),
        consumers=_shortened(consumers),
        has_more_inputs=len(inputs) > _MOST_NEIGHBOURS,
        has_more_consumers=len(consumers) > _MOST_NEIGHBOURS,
        stack=stack,
        nearby_steps=nearby_steps,
    )


def _candidate_outputs(db: Client, run: Run, wanted: TensorRequest) -> dict[int, Row]:
    op_ids, key = [wanted.op_id], wanted.output_key
    if key is not None and wanted.seq is not None:
        # The calls of a function are regrouped into ops as their frames arrive.
        op_ids += db.query(_CALL_OPS, [run.run_id]).column("op_id")
    params = {"id": run.run_id, "output": wanted.output_id, "ops": op_ids}
    return {
        output["output_id"]: output
        for output in db.query(_OUTPUTS, params)
        if wanted.slot in (None, output["output_slot"])
        and (key is None or has_output_key(output, key))
    }


def _locate(db: Client, run: Run, outputs: dict[int, Row], wanted: TensorRequest) -> Row | None:
    """Finds the output, step and seq of the wanted tensor, if it was recorded."""
    step, seq, time = wanted.step, wanted.seq, wanted.recorded_at
    params = {"id": run.run_id, "outputs": [*outputs], "step": step, "seq": seq, "time": time}
    if not outputs:
        return None
    if seq is None:
        return db.row(_WORST, params)
    # The whole run is read only if the tensor has left its step.
    for any_step in (False, True):
        records = list(db.query(_RECORDS, params | {"any_step": any_step}))
        records = [record for record in records if record["seq"] == seq] or records
        if len({(outputs[each["output_id"]]["set_id"], each["seq"]) for each in records}) > 1:
            raise UsageError(f"That fits several tensors of {run.name}.")
        if records:
            return records[0]
    return None


def _nearby_steps(db: Client, run: Run, output: Row, step: int | None) -> Rows:
    """Reads the output's worst tensor in each step around this one; fewer if steps are large."""
    if step is None or output["first_step"] is None:
        return Rows([])
    tensors = db.value("SELECT tensors FROM run_totals WHERE run_id = %s", [run.run_id])
    steps = db.value("SELECT max(last_step) + 1 FROM outputs WHERE run_id = %s", [run.run_id])
    reach = min(_NEARBY_STEPS, TENSOR_BUDGET * steps // max(2 * tensors, 1))
    return db.query(_NEARBY, [run.run_id, output["output_id"], step - reach, step + reach])


def _tensors_at(db: Client, run: Run, step: int | None, seqs: dict[int, int]) -> list[Row]:
    """Reads one tensor of each output, given its seq by output id."""
    if not seqs:
        return []
    params = {"id": run.run_id, "step": step, "outputs": [*seqs], "seqs": [*seqs.values()]}
    rows = db.query(_TENSORS, params)
    return [row for row in rows if seqs[row["output_id"]] == row["seq"]]


def _outputs_of(db: Client, run: Run, set_id: int, op_ids: list[int]) -> list[int]:
    return db.query(_OUTPUTS_OF_OPS, [run.run_id, set_id, op_ids]).column("output_id")


def _graph_neighbours(
    db: Client, run: Run, output: Row, tensor: Row | None, repeat: Row | None
) -> tuple[list[Neighbour], list[Neighbour]]:
    edges = GraphEdges(db, run.run_id)
    inputs = edges.inputs(output["op_id"])
    consumers = edges.consumers(output["op_id"], output["output_slot"])
    if tensor is None or repeat is None:
        return inputs, consumers
    op_ids = [op.op_id for op in inputs + consumers if op.op_id is not None]
    partners = db.query(
        _PARTNERS,
        {
            "id": run.run_id,
            "step": tensor["step"],
            "call": tensor["execution_seq"],
            "number": repeat["number_in_call"],
            "outputs": _outputs_of(db, run, output["set_id"], op_ids),
        },
    )
    repeats = {partner["output_id"]: partner["repeats"] for partner in partners}
    seqs = {partner["output_id"]: partner["seq"] for partner in partners}
    of_op: defaultdict[int | None, list[Row]] = defaultdict(list)
    for row in _tensors_at(db, run, tensor["step"], seqs):
        of_op[row["op_id"]].append(row)

    def paired(op: Neighbour) -> Neighbour:
        if op.is_result:
            return _returned(db, run, tensor, op, edges)
        rows = [row for row in of_op[op.op_id] if op.slot in (None, row["output_slot"])]
        rows = [row for row in rows if row["device"] == tensor["device"]] or rows
        found = _with_worst(op, rows)
        if found.tensor and repeats[found.tensor["output_id"]] != repeat["repeats_in_call"]:
            return replace(op, why_no_tensor="its repeats cannot be paired")
        return found

    return list(map(paired, inputs)), list(map(paired, consumers))


def _with_worst(op: Neighbour, rows: list[Row]) -> Neighbour:
    """Gives a neighbour one of these tensors, by preference one with inf or NaN."""
    if not rows:
        return replace(op, why_no_tensor="not recorded")
    row = max(rows, key=lambda row: bool(row["is_nonfinite"]))
    return replace(op, slot=row["output_slot"], tensor=row, why_no_tensor=None)


def _returned(db: Client, run: Run, tensor: Row, result: Neighbour, edges: GraphEdges) -> Neighbour:
    """Leads from a result of a top-level function on to the output of its call."""
    params = [run.run_id, tensor["set_id"], tensor["execution_seq"], tensor["op_id"]]
    if call := db.row(_CALL, params):
        results = edges.results(call["graph_id"])
        if len(results) == call["num_outputs"] and result.op_id in results:
            slot = results.index(result.op_id)
            for row in _outputs_of_executions(db, run, tensor["set_id"], [call])[call["seq"]]:
                if row["output_slot"] == slot:
                    op = (row["op_id"], row["op_name"], "result", slot)
                    return Neighbour(*op, row, through=result.op_name, is_result=True)
    return replace(result, why_no_tensor="returned by this graph")


def _eager_neighbours(db: Client, run: Run, tensor: Row) -> tuple[list[Neighbour], list[Neighbour]]:
    key, seq, slot = [run.run_id, tensor["set_id"]], tensor["seq"], tensor["output_slot"]
    own = db.row(
        "SELECT input_tensor_ids, output_tensor_ids FROM executions"
        " WHERE run_id = %s AND set_id = %s AND seq = %s",
        [*key, seq],
    )
    if own is None:
        return [], []
    taken = own["input_tensor_ids"]
    made = own["output_tensor_ids"][slot : slot + 1] if slot is not None else []
    earlier = [*key, seq - _EAGER_REACH, seq - 1, taken, None]
    later = [*key, seq + 1, seq + _EAGER_REACH, made, _MOST_EAGER_CONSUMERS]
    producers = {
        tensor_id: (execution, position)
        for execution in db.query(_EAGER.format(ids="output_tensor_ids"), earlier)
        for position, tensor_id in enumerate(execution["output_tensor_ids"])
    }
    users = db.query(_EAGER.format(ids="input_tensor_ids"), later)
    by_seq = _outputs_of_executions(
        db, run, tensor["set_id"], [*(each for each, _ in producers.values()), *users]
    )

    def described(execution: Row, slot: int | None) -> Neighbour:
        op = (execution["op_id"], execution["op_name"], execution["op_type"])
        rows = [row for row in by_seq[execution["seq"]] if slot in (None, row["output_slot"])]
        return _with_worst(Neighbour(*op, slot), rows)

    inputs = [
        described(*producers[tensor_id])
        if tensor_id in producers
        else Neighbour(None, f"input {number}", None, None, None, "no producer found")
        for number, tensor_id in enumerate(taken)
    ]
    return inputs, [described(user, None) for user in users]


def _outputs_of_executions(
    db: Client, run: Run, set_id: int, executions: list[Row]
) -> defaultdict[int, list[Row]]:
    """Reads the tensors that these executions made, by seq."""
    by_seq = defaultdict(list)
    outputs = _outputs_of(db, run, set_id, list({each["op_id"] for each in executions}))
    for step in {each["step"] for each in executions}:
        seqs = [each["seq"] for each in executions if each["step"] == step]
        params = {"id": run.run_id, "step": step, "outputs": outputs, "seqs": seqs}
        for row in db.query(_TENSORS, params):
            by_seq[row["seq"]].append(row)
    return by_seq


def _shortened(neighbours: list[Neighbour]) -> list[Neighbour]:
    """Cuts a long list short, keeping first those with inf or NaN."""
    if len(neighbours) <= _MOST_NEIGHBOURS:
        return neighbours
    ranked = sorted(neighbours, key=lambda each: not (each.tensor and each.tensor["is_nonfinite"]))
    return ranked[:_MOST_NEIGHBOURS]
