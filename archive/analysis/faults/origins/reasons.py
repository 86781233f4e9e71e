"""The sentence that says why an origin got its verdict."""

from archive.analysis.faults.origins.attribution import NAN, Cause, kind_names
from archive.analysis.faults.origins.evidence import Evidence
from archive.analysis.faults.origins.flow import Fate
from archive.analysis.faults.origins.occurrences import Spread

_EARLIEST_SEEN = {
    Cause.ARGUMENT: "it takes an argument whose own origin was not recorded, such as a bad batch",
    Cause.INNER_ARGUMENT: "it may have been passed in from outside this loop, branch or function",
    Cause.VARIABLE: "it was read from a variable, which an earlier update or its initial value"
    " left so",
    Cause.DATA: "it came in with the data of the input pipeline",
    Cause.UNTRACED: "it came from, or through, something that was not traced",
    Cause.LOST: "the traces before it were lost, as when the ring buffer drops them",
}
_FATES = {
    Fate.STORED: "is held by a variable that had been finite",
    Fate.RESULT: "reaches a result",
    Fate.CHECK: "fails a numeric check, which stops the call",
    Fate.UNFINISHED: "was not absorbed by the time the call raised or the dump ended",
}


def reason(evidence: Evidence, spread: Spread, variables_by_gradient: int) -> str:
    text = f"{_beginning(evidence)} It {_turn(spread)}{_ending(evidence, spread)}."
    if not evidence.gradients:
        return text
    harm = f", and reaches {_variables(variables_by_gradient)}" if variables_by_gradient else ""
    return f"{text} Its gradient is not finite either{harm}."


def _variables(count: int) -> str:
    return f"{count:,} variables" if count > 1 else "a variable"


def _beginning(evidence: Evidence) -> str:
    sighting = evidence.origin.shown
    *others, last = kind_names(sighting.kinds) or ["inf or NaN"]
    values = f"{', '.join(others)} and {last}" if others else last
    if evidence.cause is Cause.CONSTANT:
        return f"A constant holds {values}."
    if evidence.cause is Cause.COMPUTED:
        if any(
            each.is_hidden or (each.tensor and each.tensor.is_nonfinite) for each in evidence.inputs
        ):
            return f"Made {values} itself, whatever else its inputs held."
        return f"Made {values} from finite inputs."
    if sighting.output.op.kind != "call":
        why = _EARLIEST_SEEN[evidence.cause]
        if sighting.output.op.kind == "eager" and any(each.is_hidden for each in evidence.inputs):
            why = "an input was not recorded, as happens with a constant, a batch or a variable"
        return f"Earliest seen: {values} here, but {why}."
    why = {
        Cause.LOST: "its traces were lost, as when the ring buffer drops them",
        Cause.ARGUMENT: "no op inside made it, so it probably came in as an argument",
    }.get(evidence.cause, "the ops inside it were not traced")
    return f"Earliest seen: this call returned {values}, but {why}."


def _turn(spread: Spread) -> str:
    if spread.path[0].kinds & NAN:
        return ""
    turn = next((hop for hop in spread.path if hop.kinds & NAN), None)
    return f"becomes NaN in {turn.op.name} and " if turn else ""


def _ending(evidence: Evidence, spread: Spread) -> str:
    fate, last = evidence.origin.fate, spread.path[-1]
    if fate is Fate.VARIABLE:
        return f"reaches {_variables(spread.variables)}"
    if fate is not Fate.ABSORBED:
        return _FATES[fate]
    if last.kinds:
        return "reaches no result or variable"
    if last.op.type in ("IsFinite", "IsNan", "IsInf"):
        return f"is caught by {last.op.name}"
    return f"is gone after {last.op.name}"
