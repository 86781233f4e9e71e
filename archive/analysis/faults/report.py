"""A diagnosis in words, the conclusion first. The command and the web page both show these."""

import re
from collections.abc import Iterator
from itertools import groupby

from archive.analysis.faults.diagnosis import Crash, Diagnosis, Hop, Origin, Reading

Entry = tuple[str, list[str]]

_OTHERS_SHOWN = 5
_HOPS_AT_EACH_END = 2


def describe(diagnosis: Diagnosis) -> list[Entry]:
    """Labels, each with its lines."""
    faults = diagnosis.faults
    entries = list(_of_cause(faults[0], diagnosis)) if faults else []
    if diagnosis.crash:
        entries += _of_crash(diagnosis.crash)
    entries = entries or [_without_fault(diagnosis)]
    others = [_other_fault(each, diagnosis) for each in faults[1:][:_OTHERS_SHOWN]]
    harmless = [_harmless(each, diagnosis) for each in diagnosis.harmless[:_OTHERS_SHOWN]]
    entries += [
        ("also", others + _more(diagnosis.fault_count - 1 - len(others))),
        ("harmless", harmless + _more(diagnosis.harmless_count - len(harmless))),
        ("not seen", list(diagnosis.blind_spots)),
    ]
    return [(label, lines) for label, lines in entries if lines]


def _of_crash(crash: Crash) -> Iterator[Entry]:
    if crash.exception_type is None:
        yield "crashed", [crash.detail]
        return
    thread = f" in the thread {crash.thread}" if crash.thread else ""
    yield "crashed", [": ".join(filter(None, [crash.exception_type + thread, crash.message]))]
    if crash.file:
        yield "raised at", [_source(crash.file, crash.line, crash.code, f" in {crash.function}")]


def _without_fault(diagnosis: Diagnosis) -> Entry:
    name = diagnosis.run.name
    if diagnosis.verdict == "finite":
        return "no fault", [f"No recorded tensor of {name} holds inf or NaN."]
    if diagnosis.verdict == "harmless":
        return "no fault", [f"No inf or NaN of {name} reaches a result or a variable."]
    if diagnosis.nonfinite_tensors and not diagnosis.origins:
        return "unknown", [f"{name} holds inf or NaN, which has not been traced yet."]
    return "unknown", [f"No fault was seen in {name}, but one could have gone unrecorded."]


def _of_cause(origin: Origin, diagnosis: Diagnosis) -> Iterator[Entry]:
    values = ", ".join(filter(None, [origin.dtype, _nonfinite(origin)]))
    doubt = None if origin.is_certain else "(earliest seen)"
    yield "fault", [_columns(_title(origin, diagnosis), _step(origin.step), values, doubt)]
    within = f" in {origin.function}" if origin.function else ""
    yield "code", [_source(origin.file, origin.line, origin.code, within)]
    if origin.forward_op_name:
        source = _source(origin.forward_file, origin.forward_line, origin.forward_code)
        yield "forward", [f"the gradient of {origin.forward_op_name}, {source}"]
    yield "why", [origin.reason]
    yield "input", [_input(each) for each in origin.inputs]
    yield "spread", list(_spread(origin, diagnosis))
    yield "before", list(_lead_up(origin))
    if diagnosis.baseline:
        yield "baseline", [_against_baseline(origin, diagnosis.baseline.name)]


def _title(origin: Origin, diagnosis: Diagnosis) -> str:
    graph = "" if origin.graph.startswith("(") else f"{origin.graph}/"
    slot = "" if origin.slot is None else f":{origin.slot}"
    device = origin.device if diagnosis.device_count > 1 else None
    where = (
        f" on {device.removeprefix('/job:localhost/replica:0/task:0/device:')}" if device else ""
    )
    return f"{graph}{origin.op_name}{slot}{where}"


def _other_fault(origin: Origin, diagnosis: Diagnosis) -> str:
    notes = [
        _nonfinite(origin),
        f"the gradient of {origin.forward_op_name}" if origin.forward_op_name else None,
        None if origin.is_certain else "earliest seen",
        _baseline_note(origin, diagnosis),
    ]
    place = _place(origin.file, origin.line)
    return _columns(
        _title(origin, diagnosis), _step(origin.step), place, "; ".join(filter(None, notes))
    )


def _harmless(origin: Origin, diagnosis: Diagnosis) -> str:
    first, last = origin.first_step, origin.last_step
    if first is None or last is None:
        when = "once" if origin.occurrences == 1 else f"{origin.occurrences:,} times"
    elif first == last:
        when = f"in step {first}"
    elif origin.occurrences > last - first:
        when = f"on every step from {first} to {last}"
    else:
        when = f"on {origin.occurrences:,} steps from {first} to {last}"
    end = origin.spread[-1]
    fate = f"gone after {end.op_name}" if end.kinds == [] else "reaches no result or variable"
    notes = [f"{_kinds(origin.kinds)} {when}, {fate}", _baseline_note(origin, diagnosis)]
    place = _place(origin.file, origin.line)
    return _columns(_title(origin, diagnosis), place, "; ".join(filter(None, notes)))


def _baseline_note(origin: Origin, diagnosis: Diagnosis) -> str | None:
    if diagnosis.baseline is None or origin.in_baseline is None:
        return None
    if not origin.in_baseline:
        return f"not in {diagnosis.baseline.name}"
    if origin.baseline_verdict == origin.verdict:
        return f"{diagnosis.baseline.name} has it too"
    verdict = "a fault" if origin.baseline_verdict == "fault" else "harmless"
    return f"{verdict} in {diagnosis.baseline.name}"


def _against_baseline(origin: Origin, baseline: str) -> str:
    if origin.in_baseline is None:
        return f"Unknown: {baseline} did not record this op's health."
    if not origin.in_baseline:
        return f"New: this op gives no {_kinds(origin.kinds)} of its own in {baseline}."
    if origin.is_new_fault:
        return f"New as a fault: {baseline} has these values too, but absorbs them."
    return f"Not new: {baseline} has the same fault."


def _spread(origin: Origin, diagnosis: Diagnosis) -> Iterator[str]:
    hops = origin.spread
    turn = next((hop for hop in hops if "NaN" in (hop.kinds or ())), None)
    steps, previous = [], -1
    for index, hop in enumerate(hops):
        if hop is turn or min(index, len(hops) - 1 - index) < _HOPS_AT_EACH_END:
            steps += ["..."] * (hop.position > previous + 1) + [_hop(hop)]
            previous = hop.position
    if origin.fate == "variable" and origin.variables_reached:
        steps[-1] = _counted(origin.variables_reached, "variable")
    elif origin.fate == "result" and not hops[-1].op_name.startswith("__"):
        steps.append("a result")
    total = _counted(diagnosis.nonfinite_tensors, "non-finite tensor")
    yield f"{' > '.join(steps)}; {total} in the run"
    if turn and turn is not hops[0]:
        yield f"NaN from {turn.op_name} on, {_source(turn.file, turn.line, turn.code)}"


def _hop(hop: Hop) -> str:
    call = re.fullmatch(r"__(?:inference|forward)_(.+?)(_\d+)+", hop.op_name)
    name = f"the result of {call[1]}" if call else hop.op_name
    return f"{name} ({', '.join(hop.kinds)})" if hop.kinds else name


def _lead_up(origin: Origin) -> Iterator[str]:
    """A line for each step, or stretch of steps that look alike."""
    if (
        origin.first_step is not None
        and origin.step is not None
        and origin.first_step < origin.step
    ):
        yield f"it gave inf or NaN from step {origin.first_step} on, and did no harm until now"
    earlier = (r for r in origin.lead_up if r.steps_before and origin.cause != "constant")
    by_step = groupby(earlier, lambda each: each.step)
    lines = [(step, "; ".join(map(_briefly, readings))) for step, readings in by_step]
    for text, alike in groupby(lines, lambda line: line[1]):
        first, *rest = (step for step, _ in alike)
        yield f"{f'steps {first} to {rest[-1]}' if rest else _step(first)}: {text}"


def _briefly(reading: Reading) -> str:
    state = _nonfinite(reading) if reading.is_nonfinite else "finite"
    return ", ".join([f"{reading.tensor} {state}", *_figures(reading)])


def _input(reading: Reading) -> str:
    if reading.is_nonfinite is None:
        return f"{reading.tensor} was not recorded"
    if reading.is_nonfinite:
        return f"{reading.tensor} was not finite either: {_nonfinite(reading)}"
    figures = " and ".join(_figures(reading))
    return f"{reading.tensor} was finite{', with ' if figures else ''}{figures}"


def _figures(reading: Reading) -> Iterator[str]:
    if reading.zero_count:
        yield _counted(reading.zero_count, "zero")
    # Signs matter in the step itself, to a root or a logarithm. Before it they are noise.
    if reading.negative_count and not reading.steps_before:
        yield _counted(reading.negative_count, "negative")
    if reading.minimum is not None and reading.maximum is not None:
        yield f"values from {reading.minimum:.3g} to {reading.maximum:.3g}"


def _nonfinite(tensor: Origin | Reading) -> str:
    counts = {"-inf": tensor.neg_inf_count, "+inf": tensor.pos_inf_count, "NaN": tensor.nan_count}
    held = {kind: count for kind, count in counts.items() if count}
    if not held or tensor.element_count is None:
        return "inf or NaN"
    if len(held) > 1:
        listed = ", ".join(f"{count:,} {kind}" for kind, count in held.items())
        return f"{listed} of {tensor.element_count:,}"
    [(kind, count)] = held.items()
    return f"{count:,} of {tensor.element_count:,} {'is' if count == 1 else 'are'} {kind}"


def _kinds(kinds: list[str] | None) -> str:
    return " and ".join(kinds or ["inf or NaN"])


def _source(file: str | None, line: int | None, code: str | None, within: str = "") -> str:
    place = _place(file, line)
    return _columns(f"{place}{within}", code) if place else "its line was not recorded"


def _place(file: str | None, line: int | None) -> str | None:
    return file and re.split(r"[/\\]", file)[-1] + (f":{line}" if line else "")


def _step(step: int | None) -> str:
    return "outside the steps" if step is None else f"step {step}"


def _more(hidden: int) -> list[str]:
    return [f"and {hidden:,} more"] if hidden > 0 else []


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _columns(*parts: str | None) -> str:
    return "   ".join(filter(None, parts))
