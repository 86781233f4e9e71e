"""A run's stored origins of faults, each with all that is needed to explain it."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite
from typing import Any

from archive.analysis.faults.finding import Code, Moment
from archive.analysis.faults.run_rows import RunRows
from archive.analysis.faults.trainings import Observation, Training

_FAULTS = """
    SELECT o.*, p.graph_id, p.graph, p.op_name, p.op_type,
        (SELECT op_type FROM ops WHERE run_id = %(run)s AND op_id = o.forward_op_id) AS forward_type
    FROM origins AS o JOIN ops AS p USING (run_id, op_id)
    WHERE run_id = %(run)s AND is_fault
    ORDER BY cause = 'inner_argument', is_aftermath, o.position LIMIT 100
"""
_TENSORS = """
    SELECT * FROM origin_tensors WHERE run_id = %(run)s AND origin_id = %(origin)s
    ORDER BY position, steps_before DESC
"""
_HOPS = """
    SELECT op_id, op_name, split_part(graph_id, '/', 1) AS graph_id
    FROM origin_hops AS h JOIN ops USING (run_id, op_id)
    WHERE run_id = %(run)s AND origin_id = %(origin)s ORDER BY h.position
"""
_CODE = "SELECT file, line, code FROM _placed_ops WHERE run_id = %(run)s AND op_id = %(op)s"
_DATA = ("input", "target", "sample_weight")


@dataclass(frozen=True)
class Fault:
    rows: RunRows
    # Its row of origins, with its op's graph, name and type.
    origin: Any
    hops: list[Any]
    # The function that it is in or, as for one in the input pipeline, that it first harmed.
    training: Training | None

    @property
    def values(self) -> str:
        return " and ".join(self.origin.kinds or ["inf or NaN"])

    @property
    def moment(self) -> Moment:
        return Moment(self.origin.phase, self.origin.epoch, self.origin.batch, self.origin.step)

    @property
    def observation(self) -> Observation | None:
        return self.training.observations.get(self.origin.step) if self.training else None

    @property
    def argument(self) -> Any:
        """Its row of step_arguments, if it is a tensor of the batch."""
        place = (
            (self.origin.graph_id or "").partition("/")[0],
            self.origin.op_name,
            self.origin.slot,
        )
        data = (
            each
            for each in (self.training.arguments if self.training else ())
            if each.kind in _DATA
        )
        return next(
            (each for each in data if (each.graph_id, each.op_name, each.slot) == place), None
        )

    def tensors(self) -> list[Any]:
        """Its rows of origin_tensors: the output and then each input, each step by step."""
        return self.rows(_TENSORS, origin=self.origin.origin_id)

    def inputs(self) -> list[Any]:
        return [each for each in self.tensors() if each.position and not each.steps_before]

    def code(self) -> Code:
        """The line to look at: the layer's own, else that of the forward op, else the op's."""
        if self.origin.layer_file:
            return Code(self.origin.layer_file, self.origin.layer_line, self.origin.layer_code)
        forward = self.code_of(self.origin.forward_op_id)
        return forward if forward.file else self.code_of(self.origin.op_id)

    def harm(self) -> Iterator[str]:
        """Says whether the weights are lost, if that is known."""
        readings = self.observation.readings if self.observation else {}
        lost = [name for name, each in readings.items() if not isfinite(each.update_norm or 0)]
        if self.origin.phase in ("validation", "predict"):
            yield "It changes no weight, since this step does not train."
        elif lost:
            layers = " and ".join(lost) if len(lost) <= 2 else f"{len(lost):,} layers"
            yield f"That step's update spoilt the weights of {layers}."

    def code_of(self, op_id: int | None) -> Code:
        return next((Code(*row) for row in self.rows(_CODE, op=op_id)), Code())


def stored_faults(rows: RunRows, trainings: dict[str, Training]) -> Iterator[Fault]:
    """Yields the likeliest cause first."""
    for origin in rows(_FAULTS):
        hops = rows(_HOPS, origin=origin.origin_id)
        known = filter(None, (trainings.get(hop.graph_id) for hop in hops))
        yield Fault(rows, origin, hops, next(known, trainings.get("(eager)")))
