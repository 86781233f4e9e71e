"""Makes one fault of an op and its gradient, where both fail in the same step."""

from collections.abc import Sequence

from archive.analysis.faults.origins.evidence import Evidence
from archive.analysis.faults.origins.program import Op


def fold_gradients(found: Sequence[Evidence]) -> list[Evidence]:
    """The zero that makes a logarithm -inf makes its gradient +inf too: there is one cause."""
    faults = {_place(e, e.origin.shown.output.op): e for e in found if e.origin.fault}
    kept = []
    for evidence in found:
        forward = faults.get(_place(evidence, evidence.forward_op))
        if forward and not forward.forward_op and evidence.origin.fault:
            forward.gradients.append(evidence.origin)
        else:
            kept.append(evidence)
    return kept


def _place(evidence: Evidence, op: Op | None) -> tuple[Op | None, int | None, int | None]:
    return op, evidence.origin.shown.output.device_id, evidence.own.step
