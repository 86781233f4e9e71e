"""The report of `tfarchive why`, which a run's page shows too.

wording.py lays out its findings. The line `why` is worded at ingest, by origins/reasons.py.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from archive import text
from archive.analysis.faults.diagnosis import (
    Cause,
    Diagnosis,
    Effect,
    Hop,
    Origin,
    Reading,
    Verdict,
)
from archive.analysis.faults.finding import Finding, Kind, Severity
from archive.analysis.faults.wording import SourceLine, finding_lines, listed, note_lines
from archive.text.lines import Line, Part, Style, and_more, labelled

_OTHERS_SHOWN = 5
_HOPS_AT_EACH_END = 2
_KERAS_LOOP = re.compile(r"\.(fit|evaluate|predict)\(")

_Parts = list[Part | str | None]


def why_report(diagnosis: Diagnosis) -> list[Line]:
    """Words a diagnosis: the first finding, the others, the ops behind it, and what went unseen."""
    wrong = [each for each in diagnosis.findings if each.severity is not Severity.NOTE]
    notes = [each for each in diagnosis.findings if each.severity is Severity.NOTE]
    first = next(iter(wrong), None)
    faults = sorted(diagnosis.faults, key=lambda o: not first or o.origin_id != first.origin_id)
    baseline = diagnosis.baseline.name if diagnosis.baseline else None
    op_id = faults[0].op_id if faults else None
    # The op's own comparison with the baseline says more than that of its finding.
    lines = list(finding_lines(first, baseline, bool(faults), op_id)) if first else []
    lines += listed("also", wrong[1:], baseline)
    lines += note_lines(notes, baseline)
    if not faults and not (first and first.severity is Severity.FAULT):
        lines.append(_without_fault(diagnosis, has_warning=first is not None))
    lines += diagnosis.logged.changes()
    if faults:
        lines += _of_first_fault(faults[0], diagnosis, first)
    if not (first and (first.function or first.kind is Kind.CRASHED)):
        lines += diagnosis.logged.as_evidence(bool(diagnosis.logged.bad_loss) and not faults)
    others = [_other_fault(each, diagnosis) for each in faults[1:][:_OTHERS_SHOWN]]
    harmless = [_harmless(each, diagnosis) for each in diagnosis.harmless[:_OTHERS_SHOWN]]
    return [
        *lines,
        *labelled("other ops", [*others, and_more(diagnosis.fault_count - 1 - len(others))]),
        *labelled("harmless", [*harmless, and_more(diagnosis.harmless_count - len(harmless))]),
        *labelled("not seen", ([Part(each, Style.PROSE)] for each in diagnosis.blind_spots)),
    ]


def no_fault_seen(run: str) -> str:
    return f"No fault was seen in {run}, but one could have gone unrecorded."


def _of_first_fault(origin: Origin, diagnosis: Diagnosis, told: Finding | None) -> Iterator[Line]:
    values = _joined(", ", origin.dtype, _nonfinite(origin))
    # A tensor of the batch is where the value enters the program, so there is no doubt to tell of.
    is_batch = told and told.function and told.input_name and origin.cause is Cause.ARGUMENT
    uncertain = None if origin.is_certain or is_batch else "(earliest seen)"
    title: _Parts = [_title(origin, diagnosis), _step(origin.step), values, uncertain]
    yield Line("op" if told else "fault", title)
    own = (origin.file, origin.line, origin.code)
    if not told or not (_is_told(told, *own) or (told.file and _only_trains(origin.code))):
        within = f" in {origin.function}" if origin.function else ""
        yield Line("op's line" if told else "code", _source(*own, origin.op_id, after=within))
    if origin.forward_op_name:
        forward = (origin.forward_file, origin.forward_line, origin.forward_code)
        gradient = f"the gradient of {origin.forward_op_name}"
        is_known = told and (
            _is_told(told, *forward) or forward == own or _only_trains(origin.forward_code)
        )
        yield Line(
            "forward", [gradient] if is_known else _source(*forward, origin.op_id, f"{gradient}, ")
        )
    if not is_batch:
        yield Line("why", [origin.reason])
    yield from labelled("input", map(_input, origin.inputs))
    yield from _spread(origin, diagnosis)
    yield from labelled("before", _steps_before(origin))
    if diagnosis.baseline:
        yield Line("baseline", [_against_baseline(origin, diagnosis.baseline.name)])


def _is_told(finding: Finding, file: str | None, line: int | None, _: str | None) -> bool:
    return (finding.file, finding.line) == (file, line)


def _only_trains(code: str | None) -> bool:
    """Whether the line is one that all ops of a Keras model have."""
    return bool(_KERAS_LOOP.search(code or ""))


def _without_fault(diagnosis: Diagnosis, has_warning: bool) -> Line:
    name, label = diagnosis.run.name, "no NaN" if has_warning else "no fault"
    if diagnosis.verdict is Verdict.FINITE:
        return Line(label, [f"No recorded tensor of {name} holds inf or NaN."])
    if diagnosis.verdict is Verdict.HARMLESS:
        return Line(label, [f"No inf or NaN of {name} reaches a result or a variable."])
    if diagnosis.nonfinite_tensors and not diagnosis.origins:
        return Line("unknown", [f"{name} holds inf or NaN, which has not been traced yet."])
    return Line("unknown", [no_fault_seen(name)])


def _other_fault(origin: Origin, diagnosis: Diagnosis) -> _Parts:
    notes = _joined(
        "; ",
        _nonfinite(origin),
        origin.forward_op_name and f"the gradient of {origin.forward_op_name}",
        None if origin.is_certain else "earliest seen",
        _baseline_note(origin, diagnosis),
    )
    return [_title(origin, diagnosis), _step(origin.step), _place(origin), notes]


def _harmless(origin: Origin, diagnosis: Diagnosis) -> _Parts:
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
    effect = f"gone after {end.op_name}" if end.kinds == [] else "reaches no result or variable"
    notes = _joined("; ", f"{_kinds(origin)} {when}, {effect}", _baseline_note(origin, diagnosis))
    return [_title(origin, diagnosis), _place(origin), notes]


def _baseline_note(origin: Origin, diagnosis: Diagnosis) -> str | None:
    if diagnosis.baseline is None or origin.in_baseline is None:
        return None
    if not origin.in_baseline:
        return f"not in {diagnosis.baseline.name}"
    if origin.baseline_verdict == origin.verdict:
        return f"{diagnosis.baseline.name} has it too"
    verdict = "a fault" if origin.baseline_verdict == Verdict.FAULT else "harmless"
    return f"{verdict} in {diagnosis.baseline.name}"


def _against_baseline(origin: Origin, baseline: str) -> str:
    if origin.in_baseline is None:
        return f"Unknown: {baseline} did not record this op's health."
    if not origin.in_baseline:
        return f"New: this op gives no {_kinds(origin)} of its own in {baseline}."
    if origin.is_new_fault:
        return f"New as a fault: {baseline} has these values too, but absorbs them."
    return f"Not new: {baseline} has the same fault."


def _spread(origin: Origin, diagnosis: Diagnosis) -> Iterator[Line]:
    """Both ends of the value's path, and the op in which it turns to NaN."""
    hops = origin.spread
    turn = next((hop for hop in hops if "NaN" in (hop.kinds or ())), None)
    path, previous = [], -1
    for index, hop in enumerate(hops):
        if hop is turn or min(index, len(hops) - 1 - index) < _HOPS_AT_EACH_END:
            path += ["..."] * (hop.position > previous + 1) + [_hop(hop)]
            previous = hop.position
    if origin.fate is Effect.RESULT and hops[-1].kinds == [] and "Assign" in hops[-1].op_name:
        path[-1] = "a metric"
    elif origin.fate is Effect.VARIABLE and origin.variables_reached:
        path[-1] = text.plural(origin.variables_reached, "variable")
    elif origin.fate is Effect.RESULT and not hops[-1].op_name.startswith("__"):
        path.append("a result")
    total = text.plural(diagnosis.nonfinite_tensors, "non-finite tensor")
    yield Line("spread", [f"{' > '.join(path)}; {total} in the run"])
    if turn and turn is not hops[0] and not _only_trains(turn.code):
        yield Line(
            "", _source(turn.file, turn.line, turn.code, before=f"NaN from {turn.op_name} on, ")
        )


def _hop(hop: Hop) -> str:
    call = re.fullmatch(r"__(?:inference|forward)_(.+?)(_\d+)+", hop.op_name)
    name = f"the result of {call[1]}" if call else hop.op_name
    return f"{name} ({', '.join(hop.kinds)})" if hop.kinds else name


def _steps_before(origin: Origin) -> Iterator[str]:
    """A line for each step before the fault, or for a stretch of steps that look alike."""
    first_step = origin.first_step
    if first_step is not None and origin.step is not None and first_step < origin.step:
        yield f"it gave inf or NaN from step {first_step} on, and did no harm until now"
    earlier = (r for r in origin.lead_up if r.steps_before and origin.cause is not Cause.CONSTANT)
    by_step = groupby(earlier, lambda each: each.step)
    states = {step: "; ".join(map(_briefly, readings)) for step, readings in by_step}
    for state, (first, *rest) in groupby(states, states.get):
        yield f"{f'steps {first} to {rest[-1]}' if rest else _step(first)}: {state}"


def _briefly(reading: Reading) -> str:
    state = _nonfinite(reading) if reading.is_nonfinite else "finite"
    return ", ".join([f"{reading.tensor} {state}", *_figures(reading)])


def _input(reading: Reading) -> str:
    if reading.is_nonfinite is None:
        return f"{reading.tensor} was not recorded"
    if reading.element_count == 0:
        return f"{reading.tensor} was empty"
    if reading.is_nonfinite:
        return f"{reading.tensor} was not finite either: {_nonfinite(reading)}"
    return _joined(", with ", f"{reading.tensor} was finite", " and ".join(_figures(reading)))


def _figures(reading: Reading) -> Iterator[str]:
    if reading.zero_count:
        yield text.plural(reading.zero_count, "zero")
    # Signs matter in the step itself, to a root or a logarithm. Before it they are noise.
    if reading.negative_count and not reading.steps_before:
        yield text.plural(reading.negative_count, "negative")
    if reading.minimum is not None and reading.maximum is not None:
        low, high = f"{reading.minimum:.3g}", f"{reading.maximum:.3g}"
        yield f"the value {low}" if low == high else f"values from {low} to {high}"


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


def _title(origin: Origin, diagnosis: Diagnosis) -> Part:
    graph = "" if origin.graph.startswith("(") else f"{origin.graph}/"
    slot = "" if origin.slot is None else f":{origin.slot}"
    device = (
        text.short_device(origin.device) if origin.device and diagnosis.device_count > 1 else ""
    )
    return Part(_joined(" on ", f"{graph}{origin.op_name}{slot}", device), target=origin)


def _source(
    file: str | None,
    line: int | None,
    code: str | None,
    op_id: int | None = None,
    before: str = "",
    after: str = "",
) -> _Parts:
    """A place in the code between two texts, then the code. With `op_id`, a page links to it."""
    if not file:
        return [f"{before}its line was not recorded"]
    target = None if op_id is None else SourceLine(file, line, op_id)
    place = Part(before + text.code_place(file, line or None) + after, target=target)
    return [place, code and Part(code, Style.CODE)]


def _place(origin: Origin) -> str | None:
    if _only_trains(origin.code):
        return origin.layer
    return origin.file and text.code_place(origin.file, origin.line or None)


def _kinds(origin: Origin) -> str:
    return " and ".join(origin.kinds or ["inf or NaN"])


def _step(step: int | None) -> str:
    return "outside the steps" if step is None else f"step {step}"


def _joined(separator: str, *pieces: str | None) -> str:
    return separator.join(filter(None, pieces))
