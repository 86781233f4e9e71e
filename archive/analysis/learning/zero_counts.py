"""Finds dead units and missing updates in a traced dump, which has counts of zeros and no norms."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from archive.analysis.faults.finding import Code, Finding, Kind, Moment, at
from archive.analysis.faults.layers import Layers
from archive.analysis.faults.moments import Moments
from archive.analysis.faults.run_rows import RunRows
from archive.analysis.learning import advice
from archive.analysis.learning.rules import FEWEST_OBSERVATIONS
from archive.analysis.marks import Marks, Source

_IDLE_SHARE = 0.2
# Accumulated gradients are applied on one step of so many at most.
_LONGEST_ACCUMULATION = 8

# The outputs of ReLUs in graphs that train, and what such graphs subtract from their variables.
_CANDIDATES = """
    WITH training AS MATERIALIZED (
        SELECT DISTINCT graph_id FROM ops
        WHERE run_id = %(run)s AND kind = 'graph' AND op_name ~ 'gradient'
    ), updates AS MATERIALIZED (
        SELECT input_op_id FROM ops JOIN op_inputs AS i USING (run_id, op_id)
        WHERE run_id = %(run)s AND op_type = 'AssignSubVariableOp' AND i.position = 1
            AND op_name !~ 'Moving'
    )
    SELECT o.output_id, o.set_id, p.graph_id, p.op_id, p.op_name, p.op_type ~ '^Relu6?$',
        s.file, s.line, s.code
    FROM ops AS p JOIN training USING (graph_id) JOIN outputs AS o USING (run_id, op_id)
    LEFT JOIN stacks AS s USING (run_id, stack_id)
    WHERE p.run_id = %(run)s AND o.mode <> 'FULL_NUMERICS'
        AND (p.op_type ~ '^Relu6?$' OR p.op_id IN (SELECT input_op_id FROM updates))
    ORDER BY p.position, o.set_id, o.first_seq
"""
_LAST_STEPS = """
    SELECT output_id, last_step, tensor_count FROM outputs
    WHERE run_id = %(run)s AND output_id = ANY(%(outputs)b::int[])
        AND zero_total IS NOT NULL AND last_step IS NOT NULL
"""
_FUNCTIONS = "SELECT set_id, graph_id, function_id FROM debugged_graphs WHERE run_id = %(run)s"
# By step: whether all of these outputs were all zeros, and whether any trace still awaits its call.
_ZEROS = """
    SELECT step, bool_and(zero_count = element_count) AS is_zero, min(wall_time) AS wall_time,
        count(*) AS tensors, bool_or(execution_seq IS NULL) AS may_move
    FROM tensors
    WHERE run_id = %(run)s AND output_id = ANY(%(outputs)s)
        AND (step >= %(first)s OR execution_seq IS NULL)
    GROUP BY step ORDER BY step
"""
_LIVE = """
    SELECT DISTINCT output_id FROM tensors
    WHERE run_id = %(run)s AND output_id = ANY(%(outputs)s) AND step = %(step)s
        AND zero_count < element_count
"""
# Each variable that a training graph reads, and whether another op takes it, as an update does.
_VARIABLES = """
    SELECT min(p.op_name) FILTER (WHERE p.op_type = 'ReadVariableOp') AS reader,
        bool_or(p.op_type !~ '^(ReadVariableOp|ResourceGather|VariableShape)$') AS is_updated
    FROM ops AS v JOIN op_inputs AS i ON i.run_id = v.run_id AND i.input_op_id = v.op_id
    JOIN ops AS p ON p.run_id = v.run_id AND p.op_id = i.op_id
    WHERE v.run_id = %(run)s AND v.op_name LIKE '%%/resource' AND v.graph_id IN (
        SELECT graph_id FROM ops WHERE run_id = %(run)s AND kind = 'graph' AND op_name ~ 'gradient'
    )
    GROUP BY v.op_id, v.op_name, v.position ORDER BY v.position
"""
_STOPS = """
    SELECT i.input_op_name FROM ops JOIN op_inputs AS i USING (run_id, op_id)
    WHERE run_id = %(run)s AND op_type = 'StopGradient' AND op_name !~ 'moments'
"""


class _Output(NamedTuple):
    """A row of _CANDIDATES, and its rollups."""

    output_id: int
    set_id: int
    graph_id: str
    op_id: int
    op_name: str
    is_relu: bool
    file: str | None
    line: int | None
    code: str | None
    last_step: int
    tensor_count: int


class _Stretch(NamedTuple):
    """The steps, up to some step, in all of which some outputs were zero."""

    steps: int = 0
    first_step: int = 0
    first_time: float = 0


# The first step to read, the number of tensors that this leaves unread, and the stretch before it.
_START = (0, 0, _Stretch())


class ZeroCounts:
    def __init__(self, marks: Marks, layers: Layers, moments: Moments) -> None:
        self._marks, self._layers, self._moments = marks, layers, moments
        self._rows = RunRows(marks.connection, marks.run_id)

    def findings(self) -> Iterator[Finding]:
        for outputs in self._by_function():
            last = max(each.last_step for each in outputs)
            found = self._rows(_LIVE, outputs=[each.output_id for each in outputs], step=last)
            live = {row.output_id for row in found}
            # An op has an output for each trace of its function, and for each device.
            by_op = defaultdict(list)
            for each in outputs:
                by_op[each.op_name if each.is_relu else None].append(each)
            idle = (
                own for own in by_op.values() if live.isdisjoint(each.output_id for each in own)
            )
            stretches = [(own[0], since) for own in idle if (since := self._zero_since(own, last))]
            dead = [f for op, since in stretches if op.is_relu and (f := self._dead(op, since))]
            yield from dead or (
                _no_updates(since)
                for op, since in stretches
                if not op.is_relu and _is_long(since, last)
            )

    def _by_function(self) -> Iterable[list[_Output]]:
        if not (candidates := self._marks.program_rows("relus and updates", _CANDIDATES)):
            return []
        counted = self._rows(_LAST_STEPS, outputs=[row[0] for row in candidates])
        rollups = {output_id: rest for output_id, *rest in counted}
        functions = {(set_id, graph): id_ for set_id, graph, id_ in self._rows(_FUNCTIONS)}
        by_function = defaultdict(list)
        for row in candidates:
            if row[0] in rollups:
                each = _Output._make([*row, *rollups[row[0]]])
                function = functions.get((each.set_id, each.graph_id)) or each.graph_id
                by_function[each.set_id, function].append(each)
        return by_function.values()

    def _zero_since(self, outputs: list[_Output], last: int) -> Moment | None:
        """When these outputs became zero for good."""
        if all(each.last_step < last for each in outputs):
            return None
        stretch = self._last_stretch(outputs, last)
        if stretch.steps < FEWEST_OBSERVATIONS:
            return None
        return self._moments.of(
            outputs[0].set_id, stretch.first_step, stretch.first_time, is_eager=False
        )

    def _last_stretch(self, outputs: list[_Output], last: int) -> _Stretch:
        """Goes on from the steps that were read before, if these have gained no tensor."""
        ids, total = [e.output_id for e in outputs], sum(e.tensor_count for e in outputs)
        name, basis = f"zeros of {ids[0]}", self._marks.basis(Source.PROGRAM, ids)
        for first, earlier, kept in (self._marks.recall(name, basis) or _START, _START):
            stretch = _Stretch(*kept)
            rows = self._rows(_ZEROS, outputs=ids, first=first)
            steps = [each for each in rows if each.step is not None]
            unread = total - sum(each.tensors for each in rows)
            if not first or (unread == earlier and all(each.step >= first for each in steps)):
                break
        first_open = min((each.step for each in steps if each.may_move), default=last)
        for each in steps:
            if each.step == first_open:
                self._marks.keep(name, basis, [first_open, unread, stretch])
            unread += each.tensors
            begun = stretch if stretch.steps else _Stretch(0, each.step, each.wall_time)
            stretch = begun._replace(steps=begun.steps + 1) if each.is_zero else _Stretch()
        return stretch

    def _dead(self, op: _Output, since: Moment) -> Finding | None:
        if not (layer := self._layers.by_scope(op.op_name)):
            return None  # A ReLU in a loss is zero once a margin is met.
        is_in_keras = any(frame.calls_layer for frame in self._layers.frames(op.op_id))
        is_only_fit = is_in_keras and self._layers.only_runs_the_model(op.op_id)
        when = f"from step {since.step} on" if since.step else "from the start"
        return Finding(
            kind=Kind.DEAD_UNITS,
            summary=f"All units of {layer} are dead {when}: they give 0 for the whole batch.",
            layer=layer,
            advice=advice.DEAD if since.step else advice.DEAD_AT_BIRTH,
            **at(since, Code() if is_only_fit else Code(op.file, op.line, op.code)),
        )

    def untrained(self) -> Iterator[Finding]:
        """Finds the layers whose variables no op updates, where those of others are seen to be."""
        updated: dict[str, bool] = {}
        for reader, is_updated in self._marks.program_rows("variables", _VARIABLES):
            if layer := reader and self._layers.by_scope(reader):
                updated[layer] = updated.get(layer, False) or is_updated
        if all(updated.values()) or not any(updated.values()):
            return
        stops = self._marks.program_rows("stopped gradients", _STOPS)
        stopped = {self._layers.by_scope(name) for (name,) in stops}
        for layer in (name for name, is_updated in updated.items() if not is_updated):
            if layer in stopped:
                summary = f"{layer} gets no gradient, since stop_gradient follows it."
                yield Finding(
                    kind=Kind.NO_GRADIENT, summary=summary, layer=layer, advice=advice.NO_GRADIENT
                )
            else:
                summary = f"{layer} is never updated: it is frozen, or gets no gradient."
                yield Finding(kind=Kind.FROZEN, summary=summary, layer=layer)


def _is_long(since: Moment, last: int) -> bool:
    return last + 1 - (since.step or 0) >= max(_IDLE_SHARE * (last + 1), _LONGEST_ACCUMULATION)


def _no_updates(since: Moment) -> Finding:
    return Finding(
        kind=Kind.NO_UPDATES,
        summary=f"No weight changes from step {since.step} on: every update is 0.",
        advice=f"The learning rate may be 0. {advice.RATE_OF_ZERO}",
        **at(since, Code()),
    )
