"""Finds a program's calls of compiled functions, and the time that it spent tracing them."""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np

from archive.formats.captures.host import EAGER_EVENT, EAGER_KERNEL_EVENT, Host
from archive.formats.captures.ops import function_name
from archive.formats.captures.planes import Events
from archive.formats.captures.spans import NOWHERE, Span, Spans
from archive.formats.run_metadata.step_stats import UNKNOWN
from archive.formats.tfrecord.payloads import Ints

_SESSION_EVENT = "SessionRun"
_JAX_CALL = re.compile(r"PjitFunction\((.*)\)")
_JAX_COMPILATION = re.compile(r"backend_compile(?:_and_load)?")


@dataclass(frozen=True, slots=True)
class Call:
    function: str
    # Tells apart functions of one name: `step`, then `step #2`.
    label: str
    span: Span
    is_traced: bool = False
    # JAX returns before the work is done.
    is_asynchronous: bool = False


def find_calls(host: Host) -> list[Call]:
    """Lists the outermost calls, in order of time."""
    calls = [*_function_calls(host), *_jax_calls(host)]
    sessions = _of_program(host, host.events.named(_SESSION_EVENT.__eq__))
    calls += [Call(_SESSION_EVENT, _SESSION_EVENT, span) for span in sessions.spans.tolist()]
    return [calls[row] for row in spans_of(calls).outermost().tolist()]


def spans_of(calls: list[Call]) -> Spans:
    return Spans.listed([call.span for call in calls])


def tracing_times(host: Host, calls: list[Call]) -> Spans:
    """The part of the calls that traced in which their function was not yet running."""
    traced = spans_of([call for call in calls if call.is_traced])
    return traced.without(host.events.named(EAGER_KERNEL_EVENT.__eq__).spans)


def _of_program(host: Host, events: Events) -> Events:
    events = events[~host.is_input(events)]
    return events[events.spans.outermost()]


def _runs_function(event_name: str) -> str | None:
    return (
        function_name(event_name.removeprefix(EAGER_EVENT)) if EAGER_EVENT in event_name else None
    )


def _function_calls(host: Host) -> list[Call]:
    """Python's call of a tf.function encloses its tracing, if any, and then its execution."""
    executions = _of_program(host, host.events.named(_runs_function))
    callers = _of_program(host, host.events[host.events.has("tf_function_call")])
    codes, sorts = callers.distinct("tf_function_call")
    is_traced = [str(sort.stats["tf_function_call"]).startswith("traced") for sort in sorts]
    counts, spans = callers.numbers("tracing_count").tolist(), callers.spans.tolist()
    owners = host.by_thread(callers).holding(host.by_thread(executions).start)
    # Those before a caller's last execution initialise variables.
    is_last = (owners == NOWHERE) | (owners != np.append(owners[1:], NOWHERE))

    labels, calls = _Labels(), []
    executions = executions[is_last]
    for name, span, owner in zip(
        executions.names, executions.spans.tolist(), owners[is_last].tolist(), strict=True
    ):
        function = _runs_function(name) or name
        if owner == NOWHERE:
            calls.append(Call(function, labels.of(name, function, None), span))
        else:
            label = labels.of(name, function, counts[owner])
            calls.append(Call(function, label, spans[owner], is_traced[codes[owner]]))
    return calls


class _Labels:
    """Each trace has a name of its own, but one that raises a function's count is that function."""

    def __init__(self) -> None:
        self._by_trace: dict[str, str] = {}
        self._by_count: dict[tuple[str, int], str] = {}
        self._namesakes: Counter[str] = Counter()

    def of(self, trace: str, function: str, tracing_count: int | None) -> str:
        if trace not in self._by_trace:
            label = self._by_count.pop((function, (tracing_count or 0) - 1), None)
            self._by_trace[trace] = label = label or self._new(function)
            if tracing_count is not None:
                self._by_count[function, tracing_count] = label
        return self._by_trace[trace]

    def _new(self, function: str) -> str:
        self._namesakes[function] += 1
        number = self._namesakes[function]
        return function if number == 1 else f"{function} #{number}"


def jax_call_events(host: Host) -> Events:
    return _of_program(host, host.events.named(_JAX_CALL.fullmatch))


def _jax_calls(host: Host) -> list[Call]:
    events = jax_call_events(host)
    compiled = host.events.named(_JAX_COMPILATION.fullmatch).spans.starts_in(events.spans)
    functions = [_JAX_CALL.sub(r"\1", name) for name in events.names]
    return [
        Call(function, function, span, is_traced=count > 0, is_asynchronous=True)
        for function, span, count in zip(
            functions, events.spans.tolist(), compiled.tolist(), strict=True
        )
    ]


def jax_launch_times(instructions: Events) -> Ints:
    """Finds the call that queued each of XLA's instructions on a CPU. Gives its start, or UNKNOWN.

    Nothing links the two, but a function's runs come in the order of its calls.
    """
    events = instructions.plane.events.named(_JAX_CALL.fullmatch)
    events = events[events.spans.outermost()]
    queues: defaultdict[str, deque[int]] = defaultdict(deque)
    for name, start in zip(events.names, events.start.tolist(), strict=True):
        queues[_letters(_JAX_CALL.sub(r"\1", name))].append(start)
    ids, firsts, runs = np.unique(
        instructions.numbers("run_id"), return_index=True, return_inverse=True
    )
    codes, sorts = instructions[firsts].distinct("hlo_module")
    starts = instructions.spans.extents(runs, len(ids)).start
    launched = np.full(len(ids), UNKNOWN)
    for run in starts.argsort().tolist():
        module = str(sorts[codes[run]].stats.get("hlo_module"))
        queue = queues[_letters(module.removeprefix("jit"))]
        if ids[run] != UNKNOWN and queue and queue[0] <= starts[run]:
            launched[run] = queue.popleft()
    return launched[runs]


def _letters(name: str) -> str:
    """XLA calls the module of `<lambda>` `jit__lambda_`."""
    return "".join(filter(str.isalnum, name))
