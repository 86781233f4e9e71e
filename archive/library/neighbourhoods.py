"""One tensor with what fed it, what it fed, and the code that made it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from archive.errors import UsageError
from archive.library import filters
from archive.library.base import ArchiveBase
from archive.library.heat_maps import TENSOR_BUDGET
from archive.library.references import Run, RunRef
from archive.library.rows import Row, Rows

# Eager tensor ids have no index, so an op's neighbours are sought among this many executions.
EAGER_REACH = 20_000
MOST_NEIGHBOURS = 12
_MOST_EAGER_CONSUMERS = 50
_NEARBY_STEPS = 4


@dataclass(frozen=True)
class Neighbour:
    """An input, or an output of a consumer. `tensor` is its row of `tensor_health`, if known."""

    op_id: int | None
    op_name: str
    op_type: str | None
    slot: int | None
    tensor: Row | None = None
    why_no_tensor: str | None = None


@dataclass(frozen=True)
class Neighbourhood:
    """`output` is the rollup. `tensor` is None if the output made none in that step.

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


_OUTPUT = """
    SELECT o.*, p.file, p.line, p.function, p.code
    FROM _named_outputs AS o LEFT JOIN op_details AS p USING (run_id, op_id)
    WHERE run_id = %(id)s AND (output_id = %(output)s OR op_id = %(op)s::bigint)
    ORDER BY output_slot = %(slot)s DESC NULLS LAST,
        output_id IN (
            SELECT output_id FROM tensors WHERE run_id = %(id)s AND {step} AND seq = %(seq)s
        ) DESC,
        first_nonfinite_step = %(step)s DESC NULLS LAST,
        nonfinite_count = 0, output_position, output_id
    LIMIT 1
"""
_REPEATS = """
    SELECT * FROM (
        SELECT seq, is_nonfinite, count(*) OVER () AS repeats, row_number() OVER w AS number,
            lag(seq) OVER w AS previous_seq, lead(seq) OVER w AS next_seq,
            row_number() OVER (PARTITION BY execution_seq ORDER BY seq) AS number_in_call,
            count(*) OVER (PARTITION BY execution_seq) AS repeats_in_call
        FROM tensors WHERE run_id = %(id)s AND {step} AND output_id = %(output)s
        WINDOW w AS (ORDER BY seq)
    ) AS t
    WHERE seq = coalesce(%(seq)s, seq) ORDER BY is_nonfinite IS NOT TRUE, seq LIMIT 1
"""
_TENSORS = """
    SELECT * FROM tensor_health
    WHERE run_id = %(id)s AND {step} AND output_id = ANY(%(outputs)s::integer[])
        AND seq = ANY(%(seqs)s::integer[])
    ORDER BY output_position, output_id
"""
_NEARBY = """
    SELECT DISTINCT ON (step) * FROM tensor_health
    WHERE run_id = %s AND output_id = %s AND step BETWEEN %s AND %s
    ORDER BY step NULLS FIRST, is_nonfinite IS NOT TRUE, is_nonfinite IS NOT NULL, seq
"""
_INPUTS = """
    SELECT input_op_id, input_op_name, input_op_type, input_slot FROM op_edges
    WHERE run_id = %s AND op_id = %s AND NOT is_control ORDER BY input_position
"""
_CONSUMERS = """
    SELECT DISTINCT op_id, op_name, op_type, NULL::integer FROM op_edges
    WHERE run_id = %s AND input_op_id = %s AND input_slot = %s ORDER BY op_name
"""
# Record order says little when ops run in parallel, but in one call the n-th tensor of an op goes
# with the n-th of its neighbour.
_PARTNERS = """
    SELECT output_id, count(*) AS repeats,
        (array_agg(seq ORDER BY seq))[least(%(number)s, count(*))::integer] AS seq
    FROM tensors
    WHERE run_id = %(id)s AND {step} AND output_id = ANY(%(outputs)s::integer[])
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
_STACK = "SELECT * FROM op_stacks WHERE run_id = %s AND op_id = %s ORDER BY depth"
_SOURCE = """
    SELECT t.lines FROM source_files AS f JOIN source_texts AS t USING (text_digest)
    WHERE f.run_id = %s AND f.path = %s ORDER BY f.set_id = %s DESC NULLS LAST, f.set_id, f.seq
    LIMIT 1
"""


def _at(statement: str, step: int | None) -> str:
    """IS NOT DISTINCT FROM would not use the index."""
    return statement.format(step="step IS NULL" if step is None else "step = %(step)s")


class Neighbourhoods(ArchiveBase):
    def neighbourhood(
        self,
        run: RunRef,
        *,
        step: int | None,
        output_id: int | None = None,
        op_id: int | None = None,
        slot: int | None = None,
        seq: int | None = None,
    ) -> Neighbourhood:
        """The tensor that an output made in `step`, which is None for tensors without one.

        Name the output by its id, or by its op. Of several tensors in the step it is the one
        with this `seq`, else the first with inf or NaN, else the first.
        """
        with self._snapshot():
            found = self.resolve(run)
            params = {"id": found.run_id, "step": step, "seq": seq}
            output = self._row(
                _at(_OUTPUT, step), {**params, "output": output_id, "op": op_id, "slot": slot}
            )
            if output is None:
                raise UsageError(f"{found.name} has no such op output.")
            repeat = self._row(_at(_REPEATS, step), {**params, "output": output["output_id"]})
            tensor = None
            if repeat is not None:
                (tensor,) = self._tensors_at(found, step, {output["output_id"]: repeat["seq"]})
            if output["kind"] == "graph":
                inputs, consumers = self._graph_neighbours(found, output, tensor, repeat)
            else:
                inputs, consumers = self._eager_neighbours(found, tensor) if tensor else ([], [])
            stack = self._query(_STACK, [found.run_id, output["op_id"]])
            nearby_steps = self._nearby_steps(found, output, step)
        if not stack and found.pruned_at is not None:
            stack = stack.with_notices(filters.pruned_notice(found.name, "stacks"))
        return Neighbourhood(
            output=output,
            step=step,
            tensor=tensor,
            repeats=repeat["repeats"] if repeat else 0,
            repeat_number=repeat["number"] if repeat else 0,
            previous_seq=repeat["previous_seq"] if repeat else None,
            next_seq=repeat["next_seq"] if repeat else None,
            inputs=_most_telling(inputs),
            consumers=_most_telling(consumers),
            has_more_inputs=len(inputs) > MOST_NEIGHBOURS,
            has_more_consumers=len(consumers) > MOST_NEIGHBOURS,
            stack=stack,
            nearby_steps=nearby_steps,
        )

    def source(self, run: RunRef, file: str, *, set_id: int | None = None) -> list[str] | None:
        """A file's lines as they were when the program ran; None if the dump lacks its text."""
        lines = self._value(_SOURCE, [self.resolve(run).run_id, file, set_id])
        return None if lines is None else [line.rstrip("\r") for line in lines]

    def _nearby_steps(self, run: Run, output: Row, step: int | None) -> Rows:
        """The output's worst tensor in each step around this one; fewer if the steps are large."""
        if step is None or output["first_step"] is None:
            return Rows([])
        tensors = self._value("SELECT tensors FROM run_totals WHERE run_id = %s", [run.run_id])
        steps = self._value(
            "SELECT max(last_step) + 1 FROM outputs WHERE run_id = %s", [run.run_id]
        )
        reach = min(_NEARBY_STEPS, TENSOR_BUDGET * steps // max(2 * tensors, 1))
        return self._query(_NEARBY, [run.run_id, output["output_id"], step - reach, step + reach])

    def _tensors_at(self, run: Run, step: int | None, seqs: dict[int, int]) -> list[Row]:
        """Takes a seq for each output_id."""
        if not seqs:
            return []
        params = {"id": run.run_id, "step": step, "outputs": [*seqs], "seqs": [*seqs.values()]}
        rows = self._query(_at(_TENSORS, step), params)
        return [row for row in rows if seqs[row["output_id"]] == row["seq"]]

    def _outputs_of(self, run: Run, set_id: int, op_ids: list[int]) -> list[int]:
        return self._query(_OUTPUTS_OF_OPS, [run.run_id, set_id, op_ids]).column("output_id")

    def _graph_neighbours(
        self, run: Run, output: Row, tensor: Row | None, repeat: Row | None
    ) -> tuple[list[Neighbour], list[Neighbour]]:
        key = [run.run_id, output["op_id"]]
        inputs = self._query(_INPUTS, key).tuples
        consumers = self._query(_CONSUMERS, [*key, output["output_slot"]]).tuples
        if tensor is None or repeat is None:
            unpaired = partial(Neighbour, why_no_tensor="not looked up")
            return [unpaired(*op) for op in inputs], [unpaired(*op) for op in consumers]
        partners = self._query(
            _at(_PARTNERS, tensor["step"]),
            {
                "id": run.run_id,
                "step": tensor["step"],
                "call": tensor["execution_seq"],
                "number": repeat["number_in_call"],
                "outputs": self._outputs_of(
                    run, output["set_id"], [op[0] for op in inputs + consumers]
                ),
            },
        )
        repeats = {partner["output_id"]: partner["repeats"] for partner in partners}
        seqs = {partner["output_id"]: partner["seq"] for partner in partners}
        of_op = defaultdict(list)
        for row in self._tensors_at(run, tensor["step"], seqs):
            of_op[row["op_id"]].append(row)

        def paired(op_id: int, name: str, op_type: str | None, slot: int | None) -> Neighbour:
            rows = [row for row in of_op[op_id] if slot in (None, row["output_slot"])]
            rows = [row for row in rows if row["device"] == tensor["device"]] or rows
            if not rows:
                return Neighbour(op_id, name, op_type, slot, None, "not recorded")
            row = max(rows, key=lambda row: bool(row["is_nonfinite"]))
            if repeats[row["output_id"]] != repeat["repeats_in_call"]:
                return Neighbour(op_id, name, op_type, slot, None, "its repeats cannot be paired")
            return Neighbour(op_id, name, op_type, row["output_slot"], row)

        return [paired(*op) for op in inputs], [paired(*op) for op in consumers]

    def _eager_neighbours(self, run: Run, tensor: Row) -> tuple[list[Neighbour], list[Neighbour]]:
        key, seq, slot = [run.run_id, tensor["set_id"]], tensor["seq"], tensor["output_slot"]
        own = self._row(
            "SELECT input_tensor_ids, output_tensor_ids FROM executions"
            " WHERE run_id = %s AND set_id = %s AND seq = %s",
            [*key, seq],
        )
        if own is None:
            return [], []
        taken = own["input_tensor_ids"]
        made = own["output_tensor_ids"][slot : slot + 1] if slot is not None else []
        earlier = [*key, seq - EAGER_REACH, seq - 1, taken, None]
        later = [*key, seq + 1, seq + EAGER_REACH, made, _MOST_EAGER_CONSUMERS]
        producers = {
            tensor_id: (execution, position)
            for execution in self._query(_EAGER.format(ids="output_tensor_ids"), earlier)
            for position, tensor_id in enumerate(execution["output_tensor_ids"])
        }
        users = self._query(_EAGER.format(ids="input_tensor_ids"), later)
        by_seq = self._outputs_of_executions(
            run, tensor["set_id"], [*(each for each, _ in producers.values()), *users]
        )

        def described(execution: Row, slot: int | None) -> Neighbour:
            op = (execution["op_id"], execution["op_name"], execution["op_type"])
            rows = [row for row in by_seq[execution["seq"]] if slot in (None, row["output_slot"])]
            if not rows:
                return Neighbour(*op, slot, None, "not recorded")
            row = max(rows, key=lambda row: bool(row["is_nonfinite"]))
            return Neighbour(*op, row["output_slot"], row)

        inputs = [
            described(*producers[tensor_id])
            if tensor_id in producers
            else Neighbour(None, f"input {number}", None, None, None, "no producer found")
            for number, tensor_id in enumerate(taken)
        ]
        return inputs, [described(user, None) for user in users]

    def _outputs_of_executions(
        self, run: Run, set_id: int, executions: list[Row]
    ) -> defaultdict[int, list[Row]]:
        """Their tensors, by seq."""
        by_seq = defaultdict(list)
        outputs = self._outputs_of(run, set_id, list({each["op_id"] for each in executions}))
        for step in {each["step"] for each in executions}:
            seqs = [each["seq"] for each in executions if each["step"] == step]
            params = {"id": run.run_id, "step": step, "outputs": outputs, "seqs": seqs}
            for row in self._query(_at(_TENSORS, step), params):
                by_seq[row["seq"]].append(row)
        return by_seq


def _most_telling(neighbours: list[Neighbour]) -> list[Neighbour]:
    """If some must be left out, those with inf or NaN are kept."""
    if len(neighbours) <= MOST_NEIGHBOURS:
        return neighbours
    ranked = sorted(neighbours, key=lambda each: not (each.tensor and each.tensor["is_nonfinite"]))
    return ranked[:MOST_NEIGHBOURS]
