"""Divides the ops of a profiler capture into steps."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field

from archive.formats.captures.planes import Span
from archive.formats.captures.reading import Boundary, Capture, OpEvent, function_name
from archive.formats.run_metadata.lanes import RowKind


@dataclass(frozen=True, slots=True)
class CapturedStep:
    """A step and its ops. Without a number, it holds the ops that ran outside every step."""

    number: int | None
    name: str | None
    span: Span | None
    ops: list[OpEvent] = field(default_factory=list)

    @property
    def duration_ns(self) -> int | None:
        """The longer of the host's and the GPU's time, since the host need not wait for it."""
        if self.span is None or self.span.end < self.span.start:
            return None
        on_gpu = _enclosing_span(
            [op for op in self.ops if op.kind in (RowKind.KERNEL, RowKind.COPY)]
        )
        return max(span.end - span.start for span in (self.span, on_gpu) if span)


def divide_into_steps(capture: Capture) -> list[CapturedStep]:
    """Divides the ops by step markers, else by function calls. With neither, all is step 0."""
    ops = sorted(capture.ops, key=lambda op: op.span)
    if capture.markers:
        steps = [CapturedStep(m.number, m.name, m.span) for m in _outermost(capture.markers)]
    elif capture.calls:
        steps = _number_calls(_outermost(capture.calls))
    else:
        return [CapturedStep(0, None, _enclosing_span(ops), ops)]

    spans = [step.span for step in steps if step.span]
    starts = [span.start for span in spans]
    outside = CapturedStep(None, None, None)
    for op in ops:
        index = bisect_right(starts, op.issued_ns) - 1
        is_inside = index >= 0 and op.issued_ns <= spans[index].end
        (steps[index] if is_inside else outside).ops.append(op)
    return [*steps, outside] if outside.ops else steps


def _outermost(boundaries: list[Boundary]) -> list[Boundary]:
    kept: list[Boundary] = []
    for boundary in sorted(boundaries, key=lambda found: (found.span.start, -found.span.end)):
        if not kept or boundary.span.end > kept[-1].span.end:
            kept.append(boundary)
    return kept


def _number_calls(calls: list[Boundary]) -> list[CapturedStep]:
    """Makes the n-th call of a function its step n. Functions of one name are told apart."""
    labels: dict[str, str] = {}
    same_name_count: Counter[str] = Counter()
    called: Counter[str] = Counter()
    steps = []
    for call in calls:
        if call.name not in labels:
            name = function_name(call.name) or call.name
            same_name_count[name] += 1
            labels[call.name] = (
                name if same_name_count[name] == 1 else f"{name} #{same_name_count[name]}"
            )
        steps.append(CapturedStep(called[call.name], labels[call.name], call.span))
        called[call.name] += 1
    return steps


def _enclosing_span(ops: list[OpEvent]) -> Span | None:
    if not ops:
        return None
    return Span(min(op.span.start for op in ops), max(op.span.end for op in ops))
