"""Splits the time of each step into parts that add up, although the work in it overlaps."""

import re
from dataclasses import dataclass

import numpy as np

from archive.formats.captures.boundaries import computes_eagerly
from archive.formats.captures.calls import spans_of, tracing_times
from archive.formats.captures.input_pipeline import input_waits, stages_waited_for
from archive.formats.captures.ops import Context, Node
from archive.formats.captures.reading import Capture
from archive.formats.captures.spans import Spans
from archive.formats.run_metadata.lanes import RowKind

# These wait for other ops, which may be waiting for input.
_WAITING_OP = re.compile(r"Call$|While$|If$|Case$|Recv$|^Xla(?:Launch|Run)")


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


def split_windows(capture: Capture, windows: Spans, in_steps: Spans, own: Spans) -> list[Split]:
    """A copy counts only while no kernel runs, and a wait for input only while no op does.

    Windows can overlap. So a trace counts for the step in whose `own` span it begins.
    """
    ops, host = capture.ops, capture.host
    kernels = ops.spans[ops.where(lambda node: node.kind is RowKind.KERNEL)]
    copying = ops.spans[ops.where(lambda node: node.kind is RowKind.COPY)].without(kernels)
    busy = Spans.union(ops.spans[ops.where(_does_work) & (ops.nested == 0)], copying)
    waiting = input_waits(host).without(busy)
    traced = spans_of([call for call in capture.calls if call.is_traced])
    computing = Spans.union(in_steps, traced).without(Spans.union(waiting, copying))
    parts = [part.time_in(windows) for part in (waiting, computing, copying)]

    tracing = tracing_times(host, capture.calls).within(computing)

    eager = host.events.named(computes_eagerly)
    eager_ops = eager.spans[~host.is_input(eager) & in_steps.encloses(eager.spans)]
    calls = spans_of(capture.calls)
    uncalled = computing.without(calls)
    in_eager_ops = eager_ops.within(uncalled).time_in(windows)
    # Python's time between ops is the price of eager execution only in a mostly eager step.
    is_eager = in_eager_ops > calls.time_in(windows)

    columns = [
        *parts,
        windows.length - sum(parts),
        tracing.time_in(windows),
        traced.starts_in(own),
        np.where(is_eager, uncalled.time_in(windows), in_eager_ops),
        eager_ops.starts_in(windows),
    ]
    stages, stage_times = stages_waited_for(host, waiting, windows)
    return list(map(Split, *(column.tolist() for column in columns), stages, stage_times))


def _does_work(node: Node) -> bool:
    if node.context is Context.INPUT or node.kind not in (RowKind.HOST, RowKind.KERNEL):
        return False
    return not _WAITING_OP.search(node.op_type or "")
