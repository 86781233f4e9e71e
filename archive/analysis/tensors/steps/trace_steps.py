"""Infers the step of each trace. docs/finding-a-fault.md explains the rules and their limits.

A trace belongs to the first call that returned after it. Beyond the last recorded call lies the
tail: a call that raised or is still running, or everything under a Session. There, steps are
counted from how often each op output has been traced.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from archive.analysis.marks import Marks
from archive.analysis.runs.tallies import Tally
from archive.analysis.tensors.steps.functions import Functions
from archive.analysis.tensors.steps.rollups import UNKNOWN
from archive.db import ids
from archive.formats.dumps.summaries import Floats
from archive.formats.tfrecord.payloads import Ints

_DATASET_GRAPH = "Dataset_"
_LOOP_OR_BRANCH = re.compile(r"(^|_)(body|cond|true|false|branch\d+)_\d+(_|$)")
_V1_CONTROL_FLOW = ["Enter", "RefEnter", "Switch", "RefSwitch"]


class Role(Enum):
    ONCE_A_STEP = "once a step"
    NESTED = "runs any number of times within a call of `function`"
    DATASET = "runs ahead of the steps, on other threads"
    UNCOUNTABLE = "has no step in the tail"


@dataclass(frozen=True, slots=True)
class _Port:
    """An op output, and how its traces relate to steps."""

    graph_id: str
    role: Role
    function: int | None


def traced_until(marks: Marks, set_id: int) -> tuple[int, float | None]:
    """The seq from which calls may get more traces, and the latest return of any call before it.

    It is a guess from the last trace, which one from a slower thread can prove wrong.
    """
    seq, time = marks.recall(f"traces of {set_id}", marks.basis()) or (0, None)
    return seq, time


class TraceSteps:
    """Assigns steps to one file set's traces, given in order. `recall` resumes an earlier count."""

    def __init__(
        self, marks: Marks, set_id: int, tallies: Sequence[Tally], functions: Functions
    ) -> None:
        connection, run_id = marks.connection, marks.run_id
        self._marks, self._connection, self._key = marks, connection, [run_id, set_id]
        self._traced_until = traced_until(marks, set_id)
        self._read_calls(*self._traced_until)
        calls = [each for each in tallies if each.set_id == set_id and each.is_call]
        self._call_counts: Counter[int | None] = Counter({**functions.call_counts(calls)})
        self._called = {each.graph_id for each in calls}
        graphs = connection.execute(
            "SELECT graph_id, name, outer_graph_id, function_id FROM debugged_graphs"
            " WHERE run_id = %s",
            [run_id],
        ).fetchall()
        self._graphs = {graph_id: (name, outer) for graph_id, name, outer, _ in graphs}
        self._functions = {graph_id: function_id for graph_id, *_, function_id in graphs}
        switches = connection.execute(
            "SELECT op_name FROM ops WHERE run_id = %s AND kind = 'graph' AND op_type = ANY(%s)",
            [run_id, _V1_CONTROL_FLOW],
        )
        self._v1_scopes = {f"/{name.rpartition('/')[0]}/" for (name,) in switches}
        self._ports: list[_Port] = []
        self._port_numbers: dict[tuple[str, str, int], int] = {}
        self._graph_ports: dict[str, _Port] = {}
        self._is_dataset = np.zeros(0, np.bool_)
        self._is_seen: list[bool] = []
        self._tail_counts: list[int] = []
        # By function and then by graph, of the ports that run once a step.
        self._ports_seen: dict[int | None, Counter[str]] = defaultdict(Counter)
        self._tail_traces: dict[int | None, Counter[str]] = defaultdict(Counter)
        self._tail_passes: dict[int | None, Counter[str]] = defaultdict(Counter)

    def port(self, graph_id: str, op_name: str, slot: int) -> int:
        """Gives the number by which the other methods know an op output."""
        number = self._port_numbers.setdefault((graph_id, op_name, slot), len(self._ports))
        if number == len(self._ports):
            if graph_id not in self._graph_ports:
                self._graph_ports[graph_id] = self._classify(graph_id)
            port = self._graph_ports[graph_id]
            scopes = self._v1_scopes if port.role is Role.ONCE_A_STEP else ()
            if scopes and any(scope in f"/{op_name}" for scope in scopes):
                port = _Port(graph_id, Role.UNCOUNTABLE, None)
            self._ports.append(port)
            self._is_seen.append(False)
            self._tail_counts.append(0)
        return number

    def stored_ports(self) -> list[tuple[int, int, int, int]]:
        """Lists each traced output's id, its port, and its traces in all and in the tail."""
        stored = self._connection.execute(
            "SELECT output_id, tensor_count, tail_count, graph_id, op_name, slot"
            " FROM outputs AS o JOIN ops USING (run_id, op_id)"
            " WHERE run_id = %s AND set_id = %s AND o.kind = 'graph'",
            self._key,
            binary=True,
        ).fetchall()
        return [(id_, self.port(*op), total, in_tail) for id_, total, in_tail, *op in stored]

    def recall(self, port: int, before_tail: int, in_tail: int) -> None:
        """Accounts for traces that an earlier ingest stored."""
        if before_tail or in_tail:
            self._see(port)
        if in_tail:
            self._count_in_tail(port, in_tail)

    def needs_earlier_calls(self, wall_times: Floats) -> bool:
        """Whether `read_earlier_calls` must come before these traces are assigned."""
        return self._time_before is not None and bool((wall_times <= self._time_before).any())

    def read_earlier_calls(self) -> None:
        self._read_calls(0, None)

    def assign(self, ports: Ints, wall_times: Floats) -> tuple[Ints, Ints]:
        """Gives each trace's step and the seq of its call, or UNKNOWN."""
        windows = np.searchsorted(self._call_times, wall_times)
        steps, call_seqs = self._call_steps[windows], self._call_seqs[windows]
        if len(windows) and (before := windows[-1] - 1) >= 0:
            self._traced_until = (int(self._call_seqs[before]) + 1, float(self._call_times[before]))
        in_tail = call_seqs == UNKNOWN
        if not all(self._is_seen):
            for port in np.unique(ports[~in_tail]).tolist():
                self._see(port)
        steps[in_tail] = list(map(self._step_in_tail, ports[in_tail].tolist()))
        if len(self._is_dataset) < len(self._ports):
            self._is_dataset = np.array([port.role is Role.DATASET for port in self._ports])
        steps[self._is_dataset[ports]] = UNKNOWN
        return steps, call_seqs

    def basis(self) -> list[int]:
        """Hashes what the steps so far depend on: once for all, and once for the tail's."""
        ports = Counter(self._ports)
        datasets = (port.graph_id for port in ports if port.role is Role.DATASET)
        roles = (
            f"{n} {p.graph_id} {p.role.name} {p.function} {self._call_counts[p.function]}"
            for p, n in ports.items()
        )
        call_count = self._call_counts.total()
        return [ids.content_id(*sorted(datasets)), ids.content_id(call_count, *sorted(roles))]

    def save_basis(self) -> None:
        self._connection.execute(
            "UPDATE file_sets SET trace_step_basis = %s WHERE run_id = %s AND set_id = %s",
            [self.basis(), *self._key],
        )
        self._marks.keep(f"traces of {self._key[1]}", self._marks.basis(), self._traced_until)
        self._marks.save()

    def _read_calls(self, first_seq: int, time_before: float | None) -> None:
        calls = self._connection.execute(
            "SELECT wall_time, seq, step FROM calls"
            " WHERE run_id = %s AND set_id = %s AND seq >= %s ORDER BY seq",
            [*self._key, first_seq],
            binary=True,
            prepare=False,
        ).fetchall()
        times = np.nan_to_num(np.array([call[0] for call in calls], np.float64), nan=-np.inf)
        self._time_before = time_before
        self._call_times = np.maximum.accumulate(
            times if time_before is None else np.maximum(times, time_before)
        )
        self._call_seqs = np.array([*(call[1] for call in calls), UNKNOWN])
        self._call_steps = np.array([*(call[2] for call in calls), UNKNOWN])

    def _see(self, number: int) -> None:
        if not self._is_seen[number]:
            self._is_seen[number] = True
            if (port := self._ports[number]).role is Role.ONCE_A_STEP:
                self._ports_seen[port.function][port.graph_id] += 1

    def _count_in_tail(self, number: int, traces: int) -> None:
        self._tail_counts[number] += traces
        if (port := self._ports[number]).role is Role.ONCE_A_STEP:
            self._tail_traces[port.function][port.graph_id] += traces
            passes = self._tail_passes[port.function]
            passes[port.graph_id] = max(passes[port.graph_id], self._tail_counts[number])

    def _step_in_tail(self, number: int) -> int:
        self._see(number)
        port = self._ports[number]
        occurrence = self._tail_counts[number]
        self._count_in_tail(number, 1)
        calls = self._call_counts[port.function]
        if port.role is Role.ONCE_A_STEP:
            passes = self._tail_passes[port.function]
            of_other_graphs = sum(passes.values()) - passes[port.graph_id]
            return calls + of_other_graphs + occurrence
        if port.role is Role.NESTED and (per_call := self._ports_seen[port.function]):
            traced = self._tail_traces[port.function].items()
            progress = [divmod(traces, per_call[graph_id]) for graph_id, traces in traced]
            finished = sum(whole for whole, _ in progress)
            # Between two passes through the function's own ops, either pass could be the caller.
            if not finished or any(part for _, part in progress):
                return calls + finished
        return UNKNOWN

    def _classify(self, graph_id: str) -> _Port:
        lineage = list(self._lineage(graph_id))
        if any(self._graphs[each][0].startswith(_DATASET_GRAPH) for each in lineage):
            return _Port(graph_id, Role.DATASET, None)
        for candidate in [graph_id, *lineage[1:]]:
            if self._is_top_level(candidate):
                role = Role.ONCE_A_STEP if candidate == graph_id else Role.NESTED
                # A Session runs its ops in any order, so nested ones cannot be placed.
                if role is Role.ONCE_A_STEP or not self._is_root(candidate):
                    function = self._functions.get(candidate) or ids.function_id(candidate)
                    return _Port(graph_id, role, function)
        return _Port(graph_id, Role.UNCOUNTABLE, None)

    def _lineage(self, graph_id: str | None) -> Iterator[str]:
        """Yields the graph and those it was built in, as far as they are recorded."""
        for _ in self._graphs:
            if graph_id is None or graph_id not in self._graphs:
                return
            yield graph_id
            graph_id = self._graphs[graph_id][1]

    def _is_root(self, graph_id: str | None) -> bool:
        return graph_id in self._graphs and self._graphs[graph_id][1] is None

    def _is_top_level(self, graph_id: str) -> bool:
        if graph_id in self._called or self._is_root(graph_id):
            return True
        name, outer = self._graphs.get(graph_id, ("", None))
        return self._is_root(outer) and not _LOOP_OR_BRANCH.search(name)
