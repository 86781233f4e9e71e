"""Gathers what the pages and the report both show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from archive import Archive, Row, Rows
from archive.analysis.compare.comparison import Comparison, Part
from archive.analysis.faults.diagnosis import Diagnosis, Origin
from archive.analysis.faults.finding import Finding
from archive.analysis.faults.report import why_report
from archive.analysis.runs.references import RunRef
from archive.analysis.tensors.heat_maps import HeatMap
from archive.analysis.tensors.neighbourhoods import Neighbourhood
from archive.analysis.tensors.sources import source_set
from archive.api import client_of
from archive.text.lines import Line
from archive.web import highlighting
from archive.web.layer_maps import LayerMap, layer_maps

_MAP_ROWS = 40
_COMPARED_ROWS = 10
_QUICKLY_COMPARED_TENSORS = 100_000
_COSTLIEST = 10
_PROBLEMS = 10
_CURVES_OF_A_RUN = 12
_COMPARED_CURVES = 4
_LINES_AROUND = 5


@dataclass(frozen=True)
class Costs:
    typical: Row
    step_times: Rows
    by_op: Rows
    by_scope: Rows


@dataclass(frozen=True)
class Overview:
    run: Mapping[str, Any]
    diagnosis: Diagnosis
    heat_map: HeatMap | None
    costs: Costs | None
    problems: Rows
    curves: Rows
    parameters: Rows
    layers: list[LayerMap]
    map_rows: int = _MAP_ROWS

    @property
    def findings(self) -> list[Line]:
        return why_report(self.diagnosis)

    @property
    def findings_by_layer(self) -> dict[str | None, Finding]:
        return {each.layer: each for each in reversed(self.diagnosis.findings)}

    @property
    def origins_by_output(self) -> dict[tuple[int, int | None, str | None], Origin]:
        """The origin that ranks first for each op, slot and device."""
        return {(o.op_id, o.slot, o.device): o for o in reversed(self.diagnosis.origins)}


@dataclass(frozen=True)
class Compared:
    result: Comparison
    baseline_steps: Rows
    run_steps: Rows
    curves: Rows
    limit: int
    in_full: bool


def heading(archive: Archive, ref: RunRef) -> Mapping[str, Any]:
    """Reads what heads each page of a run: the row of `show`, with the run's verdict."""
    run = archive.show(ref)
    return {**run, "verdict": archive.fault_verdicts([run["run_id"]]).get(run["run_id"])}


def gather(archive: Archive, ref: RunRef, baseline: RunRef | None, **view: Any) -> Overview:
    """Gathers a run's overview. `view` goes to the heat map, which opens at the first fault."""
    run = heading(archive, ref)
    run_id = run["run_id"]
    diagnosis = archive.why(run_id, baseline)
    fault = next(iter(diagnosis.faults), None)
    heat_map = costs = None
    if run["tensors"]:
        if fault and view.get("focus_op_id") is None:
            view["focus_op_id"] = fault.op_id
        step = fault.step if fault else None
        heat_map = archive.heat_map(run_id, focus_step=step, limit=_MAP_ROWS, **view)
    if run["node_stats"]:
        costs = Costs(
            archive.typical_step(run_id),
            archive.step_times(run_id),
            archive.profile(run_id, limit=_COSTLIEST),
            archive.profile(run_id, by="scope", limit=_COSTLIEST),
        )
    problems = archive.problems(run_id, limit=_PROBLEMS)
    curves = archive.curves([run_id], most=_CURVES_OF_A_RUN)
    named = [each.layer for each in diagnosis.findings[:_PROBLEMS]]
    layers = list(layer_maps(archive.layer_health(run_id), named))
    parameters = archive.params(run_id)
    return Overview(run, diagnosis, heat_map, costs, problems, curves, parameters, layers)


def compare(
    archive: Archive, baseline: RunRef, run: RunRef, *, limit: int | None = None, in_full: bool
) -> Compared:
    """Compares two runs. Their tensors, if there are many, are compared only `in_full`."""
    limit = limit or _COMPARED_ROWS
    sizes = archive.sql(
        "SELECT tensors FROM run_totals WHERE run_id = ANY(%s)",
        [[archive.resolve(baseline).run_id, archive.resolve(run).run_id]],
    ).column("tensors")
    is_quick = not all(sizes) or max(sizes) <= _QUICKLY_COMPARED_TENSORS
    parts = [part for part in Part if in_full or is_quick or part is not Part.TENSORS]
    result = archive.compare(baseline, run, parts, limit=limit)
    steps = archive.step_times(result.baseline), archive.step_times(result.run)
    drawn = [row["label"] for row in result.metrics or ()][:_COMPARED_CURVES]
    curves = archive.curves([result.baseline, result.run], drawn, most=len(drawn))
    return Compared(result, *steps, curves, limit, in_full)


def excerpt(archive: Archive, found: Neighbourhood) -> dict[int, highlighting.Pieces]:
    """Reads the user's lines around the one that made the tensor."""
    file, line = found.output["file"], found.output["line"]
    if file is None or line is None:
        return {}
    run_id = found.output["run_id"]
    set_id = source_set(client_of(archive), run_id, found.output["op_id"])
    text = archive.source(run_id, file, set_id=set_id) or []
    lines = highlighting.numbered(text, line - _LINES_AROUND, line + _LINES_AROUND)
    return lines if line in lines else {}
