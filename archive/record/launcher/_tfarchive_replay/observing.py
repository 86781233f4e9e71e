"""Replays a step with probes, and writes down what they show."""

from __future__ import annotations

import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .._tfarchive_probes import pass_on_if_signalled, tensorflow
from . import runtime
from .copies import Draft, write_copy
from .dump import FULL_HEALTH, DumpWriter, Site, Summary, is_traced
from .functions import Method, StepGraph
from .graphs import Edge, Node, text
from .history import ReplayError, Sandbox, Series, Step
from .logs import Logs
from .measuring import Probed, layer_health
from .pipelines import Pipelines
from .runtime import CPU, FLOAT64, Function

# Up to this many tensors, a step has one probed copy and not two: each takes time to set up.
_FEW_TENSORS = 500
# Fused and compiled ops round differently, and in 16 bits that can reach this share of the loss.
_LOSS_TOLERANCE = 0.05


class Reason(Enum):
    """Why a step is observed."""

    SCHEDULED = "scheduled"
    LAST = "last"
    LEAD_UP = "lead_up"
    TRACED = "traced"
    NONFINITE = "nonfinite"
    SKIPPED = "skipped"
    RAISED = "raised"

    @property
    def is_trouble(self) -> bool:
        return self in (Reason.NONFINITE, Reason.SKIPPED, Reason.RAISED)


class Request(NamedTuple):
    reason: Reason
    # Whether to write all the step's tensors, and not just the health of its layers.
    is_whole: bool


class Observer:
    def __init__(self, dump: DumpWriter, logs: Logs, pipelines: Pipelines) -> None:
        self._dump, self._logs, self._pipelines = dump, logs, pipelines
        self._locations: WeakKeyDictionary[StepGraph, Any] = WeakKeyDictionary()

    def introduce(self, graph: StepGraph, series: Series) -> None:
        """Notes how a graph is recorded, and what its parts are called. It may be repeated."""
        names = graph.names
        self._locations.setdefault(graph, self._dump.here())
        renamed = _argument_names(graph)
        scopes: dict[Any, set[str]] = defaultdict(set)
        for node in graph.graph.all_nodes():
            if "/" in node.name:
                scopes[names.layer_of(node)].add(node.name.rpartition("/")[0])
        layers = [
            {
                "layer": each.name,
                "layer_type": each.kind,
                "activation": each.activation,
                "file": each.file,
                "line": each.line,
                "code": each.code,
                "is_output": each.is_output,
                "scopes": sorted(scopes[each]),
            }
            for each in names.layers
        ]
        arguments: list[dict[str, Any]] = [
            {"op_name": renamed.get(node, node.name), "slot": slot, "name": name, "kind": kind}
            for (node, slot), (name, kind) in names.inputs.items()
        ]
        for position, each in names.variables.items():
            node = graph.graph.arguments[position]
            arguments.append(
                {
                    "op_name": renamed.get(node, node.name),
                    "slot": 0,
                    "name": each.name,
                    "kind": each.kind,
                    "layer": each.layer and each.layer.name,
                    "has_gradient": None if each.gradients is None else bool(each.gradients),
                    "is_written": position in graph.written,
                }
            )
        self._logs.note(
            "graph",
            graph_id=graph.id,
            function=series.name,
            method=graph.method.value,
            reason=graph.reason,
            is_compiled=graph.is_compiled,
            model=names.model,
            optimizer=names.optimizer,
            **names.optimizer_place,
            loss=names.loss,
            from_logits=names.from_logits,
            layers=layers,
            arguments=arguments,
        )

    def sites(self, graph: StepGraph) -> dict[Edge, Site]:
        """Writes the graph's ops, unless they have been written."""
        if "sites" not in graph.copies:
            renamed = _argument_names(graph)
            graph.copies["sites"] = self._dump.write_graph(
                graph.graph, graph.id, renamed, self._locations[graph]
            )
        sites: dict[Edge, Site] = graph.copies["sites"]
        return sites

    def traced_copy(self, graph: StepGraph) -> Function:
        """Makes a copy that does all that the step does, and writes each tensor's health."""
        sites, callback = self.sites(graph), self._dump.callback

        def probe(
            draft: Draft, edge: Edge, names: Mapping[Edge, str], after: Sequence[str]
        ) -> list[str]:
            if not is_traced(edge):
                return []
            # On a GPU, this op raises if the program asks for determinism.
            device = CPU if tensorflow("framework.config").is_op_determinism_enabled() else ""
            mode: dict[str, Any] = {"tensor_debug_mode": FULL_HEALTH}
            summary = draft.add(
                "DebugNumericSummaryV2",
                [names[edge]],
                device,
                T=edge.dtype,
                output_dtype=FLOAT64,
                **mode,
            )
            graph_id, op_name, slot = sites[edge]
            written = draft.add(
                "DebugIdentityV2",
                [summary, *(f"^{name}" for name in after)],
                T=FLOAT64,
                tfdbg_context_id=graph_id,
                op_name=op_name,
                output_slot=slot,
                debug_urls=[f"file://{callback.dump_root}"],
                circular_buffer_size=-1,
                tfdbg_run_id=callback.tfdbg_run_id,
                **mode,
            )
            return [draft.require(written.partition(":")[0])]

        return Function(write_copy(graph.graph, probe, None))

    def write_unobserved(self, step: Step, reason: Reason, started_at: float) -> None:
        """Writes a step that is not replayed. Its probes, if it has any, have written the rest."""
        self._write_call(step)
        self._note(step, started_at, reason, has_tensors=reason is Reason.TRACED)
        if reason is not Reason.TRACED:
            step.series.observed[step.number] = True

    def write_unexplained(self, step: Step, position: int) -> None:
        """Writes a bad variable that no replay accounts for, so that it still counts as a fault."""
        handle, started_at = step.call.inputs[position], time.time()
        value = runtime.read(handle)
        self._dump.write_execution(
            "ReadVariableOp", step.number, [handle], [value], self._dump.here()
        )
        name = step.graph.names.variables[position].name
        difference = f"{name} held inf or NaN by the end of the step, and no replay shows how"
        self._note(step, started_at, Reason.NONFINITE, has_tensors=False, difference=difference)

    def do_without_replay(self, error: ReplayError) -> None:
        """Tries the next best way to record a graph whose replay has failed."""
        graph = error.step.graph
        if "sites" in graph.copies or not graph.keep_xla_calls(error.step.call.inputs):
            cause = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*", "", str(error)).strip()[:200]
            graph.method, graph.reason = Method.WATCHED, f"its replay failed ({cause})"
        self.introduce(graph, error.step.series)

    def observe(self, sandbox: Sandbox, step: Step, request: Request, is_sound: bool) -> None:
        """Replays a step. `is_sound` tells that none of its real variables holds inf or NaN."""
        graph, series, started_at = step.graph, step.series, time.time()
        reason, is_whole = request
        if (fed := graph.fed_by(step.call)) is None:
            self.write_unobserved(step, reason, started_at)
            return
        try:
            inputs = sandbox.inputs_of(step)
            before = {position: runtime.read(inputs[position]) for position in graph.variables}
            probed = _probed(graph, fed, is_whole)
            outcome, found = probed.run([*inputs, *step.call.taken], step.device)
        except Exception as error:
            pass_on_if_signalled(error)
            raise ReplayError(step, error) from error
        has_raised = isinstance(outcome, Exception)
        if has_raised and step.call.outputs is not None:
            raise ReplayError(step, outcome)
        left = {each: runtime.read(inputs[each]) for each in graph.written}
        after = {} if has_raised else left
        summaries: dict[Any, list[Summary]] = defaultdict(list)
        for subject, summary in found:
            summaries[subject].append(summary)

        difference = _difference(step, outcome)
        step.has_spoilt = not all(map(runtime.is_finite, left.values()))
        if step.has_spoilt and is_sound and not reason.is_trouble:
            # Its tensors would blame the program for what did not happen to it.
            difference = "the replay left inf or NaN in a variable, and the step did not"
            is_whole = False
        if is_whole:
            if reason.is_trouble:
                self._pipelines.explain(step)
            self._write_tensors(step, found)
            series.last_whole = max(series.last_whole, step.number)
        is_new = step.number not in series.observed
        series.observed[step.number] = is_whole
        if (rate := _learning_rate(graph, summaries, after, before)) is not None:
            self._logs.scalar(f"{series.prefix}learning_rate", step.number, rate)
        scaling = graph.names.scaling
        self._note(
            *(step, started_at, reason),
            has_tensors=is_whole,
            difference=difference,
            learning_rate=rate,
            loss_scale=float(before[scaling[0]]._numpy()) if scaling else None,
            layers=list(layer_health(graph, summaries, before, after)) if is_new else [],
        )

    def _write_call(self, step: Step) -> None:
        """Writes the call with what it really returned. It ends the step's traces."""
        graph, call = step.graph, step.call
        self.sites(graph)
        name, location = text(graph.function.name), self._locations[graph]
        self._dump.write_execution(
            name, step.number, call.inputs, call.outputs or [], location, graph.id
        )

    def _note(self, step: Step, started_at: float, reason: Reason, **more: Any) -> None:
        self._logs.note(
            "step",
            **{"graph_id": step.graph.id, "step": step.number, **step.place._asdict()},
            started_at=started_at,
            reason=reason.value,
            loss=step.loss,
            **{"is_skipped": step.is_skipped, "error": step.error, **more},
        )

    def _write_tensors(self, step: Step, found: Sequence[tuple[Any, Summary]]) -> None:
        sites = self.sites(step.graph)
        given = [each for each in step.call.inputs if each._datatype_enum() == runtime.RESOURCE]
        usual = next((each.device for each in (*(step.call.outputs or ()), *given)), "")
        host = usual.rpartition("/")[0]
        for edge, summary in found:
            if isinstance(edge, Edge) and is_traced(edge):
                asked = edge.node.device
                device = f"{host}/{asked.rpartition('/')[2]}" if "device:" in asked else usual
                self._dump.write_trace(sites[edge], edge.dtype, device, summary)
                step.series.tensors_written += 1
        self._write_call(step)


def _probed(graph: StepGraph, fed: Sequence[Node], is_whole: bool) -> Probed:
    assert graph.method is Method.REPLAYED
    is_whole = is_whole or tensor_count(graph) <= _FEW_TENSORS
    key = (is_whole, len(fed))
    if key not in graph.copies:
        graph.copies[key] = Probed(graph, fed, is_whole)
    probed: Probed = graph.copies[key]
    return probed


def tensor_count(graph: StepGraph) -> int:
    if "tensors" not in graph.copies:
        edges = (edge for node in graph.graph.all_nodes() for edge in node.outputs)
        graph.copies["tensors"] = sum(map(is_traced, edges))
    return int(graph.copies["tensors"])


def _argument_names(graph: StepGraph) -> dict[Node, str]:
    """Calls each argument after its input or variable, where no other op has that name."""
    wanted = {node: name for (node, _), (name, _) in graph.names.inputs.items()}
    wanted.update(
        (graph.graph.arguments[i], each.name) for i, each in graph.names.variables.items()
    )
    taken = {node.name for node in (*graph.graph.arguments, *graph.graph.nodes)}
    renamed = {}
    for node in graph.graph.arguments:
        if (name := wanted.get(node, node.name).replace(":", "_")) not in taken:
            taken.add(name)
            renamed[node] = name
    return renamed


def _learning_rate(
    graph: StepGraph,
    summaries: Mapping[Any, list[Summary]],
    after: Mapping[int, Any],
    before: Mapping[int, Any],
) -> float | None:
    for edge in graph.names.rates:
        for summary in summaries.get(edge, ()):
            return summary.mean
    if (position := graph.names.rate) is None:
        return None
    # Keras 2 puts a schedule's value into a variable as the step begins.
    return float(after.get(position, before[position])._numpy())


def _difference(step: Step, outcome: Any) -> str | None:
    """How the replay's results differ from the real ones, beyond rounding."""
    real = step.call.outputs
    if real is None:
        return None if isinstance(outcome, Exception) else "the step raised, and the replay did not"
    for position, (own, replayed) in enumerate(zip(real, outcome)):
        name = step.graph.names.results.get(position, f"result {position}")
        if runtime.is_finite(own) != runtime.is_finite(replayed):
            had, lacked = ("replay", "step") if runtime.is_finite(own) else ("step", "replay")
            return f"{name} held inf or NaN in the {had}, and not in the {lacked}"
        if name == "loss" and own._num_elements() == 1 and not step.graph.draws_anew:
            one, other = float(own._numpy()), float(replayed._numpy())
            if math.isfinite(one) and not math.isclose(
                one, other, rel_tol=_LOSS_TOLERANCE, abs_tol=1e-4
            ):
                return f"the loss was {one:.4g} in the step, and {other:.4g} in the replay"
    return None
