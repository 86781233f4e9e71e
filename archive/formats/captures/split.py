"""Splits the time of each step into parts that add up, although the work in it overlaps."""

import re
from dataclasses import dataclass

import numpy as np

from archive.formats.captures.boundaries import FEWEST_EAGER_FUNCTIONS, computes_eagerly
from archive.formats.captures.calls import spans_of, tracing_times
from archive.formats.captures.input_pipeline import input_waits, stages_waited_for
from archive.formats.captures.ops import Context, Node
from archive.formats.captures.reading import Capture
from archive.formats.captures.spans import NOWHERE, Spans
from archive.formats.run_metadata.lanes import RowKind

# These wait for other ops, which may be waiting for input.
_WAITING_OP = re.compile(r"Call$|While$|If$|Case$|Recv$|^Xla(?:Launch|Run)")
_MOST_INSTRUCTIONS_OF_AN_OP = 3
_FEWEST_OPS_OF_A_STRETCH = 20
_LONGEST_DISPATCH_NS = 5_000_000


@dataclass(frozen=True, slots=True)
class Split:
    """Times are in nanoseconds. The first four add up to the step's window."""

    input: int
    compute: int
    transfer: int
    between: int
    # These two times are parts of `compute`.
    tracing: int
    traces: int
    eager: int
    eager_ops: int
    input_stage: str | None
    input_stage_time: int


def split_windows(
    capture: Capture, windows: Spans, in_steps: Spans, own: Spans, *, are_calls: bool
) -> list[Split]:
    """A copy counts only while no kernel runs, and a wait for input only while no op does.

    Windows can overlap. So a trace counts for the step in whose `own` span it begins.
    """
    ops, host = capture.ops, capture.host
    eager_ops, eager_work, calls = _eager_and_compiled(capture, own)
    stretches = _eager_stretches(eager_ops, calls)
    if are_calls:
        # The step is more than its function, as when the optimizer runs outside that.
        in_steps = Spans.union(in_steps, stretches)
    kernels = ops.spans[ops.where(lambda node: node.kind is RowKind.KERNEL)]
    copying = ops.spans[ops.where(lambda node: node.kind is RowKind.COPY)].without(kernels)
    busy = Spans.union(ops.spans[ops.where(_does_work) & (ops.nested == 0)], copying)
    waiting = input_waits(host).without(busy)
    traced = spans_of([call for call in capture.calls if call.is_traced])
    computing = Spans.union(in_steps, traced).without(Spans.union(waiting, copying))
    parts = [part.time_in(windows) for part in (waiting, computing, copying)]

    tracing = tracing_times(host, capture.calls).within(computing)

    eager_ops = eager_ops[in_steps.encloses(eager_ops)]
    uncalled = computing.without(calls)
    in_eager_ops = Spans.union(eager_ops, eager_work).within(uncalled).time_in(windows)
    in_stretches = Spans.union(eager_ops, eager_work, stretches).within(uncalled).time_in(windows)
    # All of Python's time is the price of eager execution only in a mostly eager step.
    is_eager = in_eager_ops > calls.time_in(windows)

    columns = [
        *parts,
        windows.length - sum(parts),
        tracing.time_in(windows),
        traced.starts_in(own),
        np.where(is_eager, uncalled.time_in(windows), in_stretches),
        eager_ops.starts_in(windows),
    ]
    stages, stage_times = stages_waited_for(host, waiting, windows)
    return list(map(Split, *(column.tolist() for column in columns), stages, stage_times))


def _eager_and_compiled(capture: Capture, steps: Spans) -> tuple[Spans, Spans, Spans]:
    """Gives the eager ops, the work that outlasted them, and the time of compiled functions.

    JAX runs each operation outside `jit` as a tiny function, and a step has many of those.
    """
    ops, calls = capture.ops, spans_of(capture.calls)
    eager = capture.host.events.named(computes_eagerly)
    eager_ops = eager.spans[~capture.host.is_input(eager)]
    is_jax = np.array([call.is_asynchronous and not call.is_traced for call in capture.calls], bool)
    if not is_jax.any():
        return eager_ops, Spans.joined(), calls
    ops = ops[ops.where(_does_work)]
    callers = calls.holding(ops.issued)
    sizes = np.bincount(callers[callers != NOWHERE], minlength=len(calls))
    is_tiny = is_jax & (sizes <= _MOST_INSTRUCTIONS_OF_AN_OP)
    is_tiny &= steps[calls[is_tiny].starts_in(steps) >= FEWEST_EAGER_FUNCTIONS].encloses(calls)
    is_eager = np.append(is_tiny, False)[callers]
    compiled = Spans.joined(calls[~is_tiny], ops.spans[~is_eager])
    return Spans.joined(eager_ops, calls[is_tiny]), ops.spans[is_eager], compiled


def _eager_stretches(eager_ops: Spans, calls: Spans) -> Spans:
    """Finds where many eager ops follow each other closely, with Python's time between them."""
    reaching = Spans.union(Spans(eager_ops.start, eager_ops.end + _LONGEST_DISPATCH_NS))
    stretches = Spans(reaching.start, reaching.end - _LONGEST_DISPATCH_NS).without(calls)
    stretches = stretches[eager_ops.starts_in(stretches) >= _FEWEST_OPS_OF_A_STRETCH]
    owners = stretches.holding(eager_ops.start)
    return eager_ops[owners != NOWHERE].extents(owners[owners != NOWHERE], len(stretches))


def _does_work(node: Node) -> bool:
    if node.context is Context.INPUT or node.kind not in (RowKind.HOST, RowKind.KERNEL):
        return False
    return not _WAITING_OP.search(node.op_type or "")
