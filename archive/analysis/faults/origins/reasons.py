"""The sentence that explains an origin's verdict: the line `why` of the report.

It is stored with the origin, so a change here needs a new ANALYSIS_VERSION.
"""

from archive.analysis.faults.diagnosis import Cause, Effect
from archive.analysis.faults.origins.evidence import Evidence
from archive.analysis.faults.origins.nonfinite import kind_names
from archive.analysis.faults.origins.program import OpKind
from archive.analysis.faults.origins.spread import Spread

_EARLIEST_SEEN = {
    Cause.ARGUMENT: "it takes an argument whose own origin was not recorded, such as a bad batch",
    Cause.INNER_ARGUMENT: "it may have been passed in from outside this loop, branch or function",
    Cause.VARIABLE: "it was read from a variable, which an earlier update or its initial value"
    " left so",
    Cause.DATA: "it came in with the data of the input pipeline",
    Cause.UNTRACED: "it came from, or through, something that was not traced",
    Cause.LOST: "the traces before it were lost, as when the ring buffer drops them",
}
_EARLIEST_SEEN_IN_A_CALL = {
    Cause.LOST: "its traces were lost, as when the ring buffer drops them",
    Cause.ARGUMENT: "no op inside made it, so it probably came in as an argument",
}
_EFFECTS = {
    Effect.STORED: "is held by a variable that had been finite",
    Effect.RESULT: "reaches a result",
    Effect.CHECK: "fails a numeric check, which stops the call",
    Effect.UNFINISHED: "was not absorbed by the time the call raised or the dump ended",
}


def reason(evidence: Evidence, spread: Spread) -> str:
    """Says how the value began, where it turned to NaN, and where it ended."""
    turn = f"becomes NaN in {spread.path[at].op.name} and " if (at := spread.first_nan) else ""
    text = f"{_beginning(evidence)} It {turn}{_ending(evidence.origin.effect, spread)}."
    if not evidence.gradients:
        return text
    reached = evidence.variables_by_gradient
    harm = f", and reaches {_variables(reached)}" if reached else ""
    return f"{text} Its gradient is not finite either{harm}."


def _beginning(evidence: Evidence) -> str:
    shown = evidence.origin.shown
    *others, last = kind_names(shown.kinds) or ["inf or NaN"]
    values = f"{', '.join(others)} and {last}" if others else last
    has_hidden_input = any(each.is_hidden for each in evidence.inputs)
    if evidence.cause is Cause.CONSTANT:
        return f"A constant holds {values}."
    if evidence.cause is Cause.COMPUTED:
        if has_hidden_input or any(e.tensor and e.tensor.is_nonfinite for e in evidence.inputs):
            return f"Made {values} itself, whatever else its inputs held."
        return f"Made {values} from finite inputs."
    if shown.output.op.is_call:
        why = _EARLIEST_SEEN_IN_A_CALL.get(evidence.cause, "the ops inside it were not traced")
        return f"Earliest seen: this call returned {values}, but {why}."
    why = _EARLIEST_SEEN[evidence.cause]
    if shown.output.op.kind is OpKind.EAGER and has_hidden_input:
        why = "an input was not recorded, as happens with a constant, a batch or a variable"
    return f"Earliest seen: {values} here, but {why}."


def _ending(effect: Effect, spread: Spread) -> str:
    last = spread.path[-1]
    if effect is Effect.VARIABLE:
        return f"reaches {_variables(spread.variables)}" if spread.variables else "reaches a metric"
    if effect is not Effect.ABSORBED:
        return _EFFECTS[effect]
    if last.kinds:
        return "reaches no result or variable"
    if last.op.type in ("IsFinite", "IsNan", "IsInf"):
        return f"is caught by {last.op.name}"
    return f"is gone after {last.op.name}"


def _variables(count: int) -> str:
    return f"{count:,} variables" if count > 1 else "a variable"
