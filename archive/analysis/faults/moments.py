"""The phase, epoch and batch of a record: as `record` noted them, or else from the eager code."""

from collections import defaultdict
from dataclasses import astuple, dataclass
from functools import cache, partial
from math import isnan
from typing import Any, NamedTuple

from archive.analysis.faults.finding import Moment
from archive.analysis.marks import Marks, Source

_NOTED = """
    SELECT phase, epoch, batch FROM observed_steps
    WHERE run_id = %s AND set_id = %s AND %s BETWEEN started_at AND wall_time
    ORDER BY seq DESC LIMIT 1
"""
# The calls, the ops that make and read iterators, and those with which Keras begins an epoch.
_EVENTS = """
    WITH marks AS MATERIALIZED (
        SELECT DISTINCT frame_id, function FROM stack_frames AS f
        JOIN source_files AS s USING (run_id, set_id, file_index)
        WHERE run_id = %(run)s AND s.path ~ 'keras' AND s.owner <> 'user'
            AND function IN ('fit', 'evaluate', 'predict', 'reset_metrics')
    )
    SELECT op_id, op_type, kind = 'call',
        ARRAY(SELECT function FROM marks WHERE frame_id = ANY(frame_ids)),
        EXISTS (SELECT FROM ops AS g WHERE g.run_id = %(run)s AND g.graph_id = p.graph_id
            AND op_name = 'while'),
        EXISTS (SELECT FROM ops AS g WHERE g.run_id = %(run)s AND g.graph_id = p.graph_id
            AND op_name ~ 'gradient')
    FROM ops AS p LEFT JOIN stacks USING (run_id, stack_id)
    WHERE run_id = %(run)s
        AND (kind = 'call' OR kind = 'eager'
        AND op_type ~ '^(MakeIterator|IteratorGetNext|AssignVariableOp)')
"""
_EXECUTIONS = """
    SELECT op_id, step, wall_time, input_tensor_ids[1:2] FROM executions
    WHERE run_id = %s AND set_id = %s AND seq > %s AND op_id = ANY(%s) ORDER BY seq
"""
_LAST_SEQ = "SELECT coalesce(max(seq), -1) FROM executions WHERE run_id = %s AND set_id = %s"
_HAS_GAPS = """
    SELECT FROM caveats
    WHERE run_id = %s AND kind IN ('ring_buffer', 'uncertain_steps', 'missing_files')
"""
_PHASES = {"evaluate": "validation", "predict": "predict", "fit": "train"}


@dataclass
class _Loop:
    """A place at which the program takes batches."""

    epoch: int = -1
    batch: int = -1
    # What changes with each epoch: Keras's count of resets, or else the iterator.
    token: int | None = None


class _Event(NamedTuple):
    """A call, or the read of a batch."""

    time: float
    is_call: bool
    moment: Moment


class Moments:
    def __init__(self, marks: Marks, is_noted: bool) -> None:
        self._connection, self._run_id, self._is_noted = marks.connection, marks.run_id, is_noted
        self._timeline = cache(partial(_Timeline, marks))

    def of(self, set_id: int, step: int | None, wall_time: float | None, is_eager: bool) -> Moment:
        """Places a record that was made at this time."""
        if self._is_noted:
            row = self._connection.execute(_NOTED, [self._run_id, set_id, wall_time]).fetchone()
            return Moment(*(row or ()))._replace(step=step)
        if wall_time is None or step is None:
            return Moment(step=step)
        found = self._timeline(set_id).near(wall_time, is_eager)
        return found if found and found.step == step else Moment(step=step)


class _Timeline:
    """The events of one file set.

    It reads only those since the last analysis. Of the earlier ones it knows the answers that they
    gave, and enough to tell whether they could give another.
    """

    def __init__(self, marks: Marks, set_id: int) -> None:
        self._marks, self._key, self._name = marks, [marks.run_id, set_id], f"moments of {set_id}"
        self._ops = {row[0]: row[1:] for row in marks.program_rows("batch ops", _EVENTS)}
        self._can_count = not marks.connection.execute(_HAS_GAPS, [marks.run_id]).rowcount
        self._basis = marks.basis(Source.PROGRAM, self._can_count)
        self._answers: dict[tuple[float, bool], Moment | None] = {}
        self._read(marks.recall(self._name, self._basis) or {})

    def near(self, time: float, is_eager: bool) -> Moment | None:
        """Finds the read that an eager op follows, or the call that returned after a trace."""
        if (time, is_eager) not in self._answers:
            earlier = self._among_earlier(time, is_eager)
            if is_eager:
                near = (e for e in reversed(self._events) if not e.is_call and e.time <= time)
                found = next((each.moment for each in near), earlier)
            else:
                near = (each for each in self._events if each.is_call and each.time >= time)
                found = earlier or next((each.moment for each in near), None)
            self._answers[time, is_eager] = found
            answers = list(self._answers.items())
            self._marks.keep(self._name, self._basis, self._state | {"answers": answers})
        return self._answers[time, is_eager]

    def _among_earlier(self, time: float, is_eager: bool) -> Moment | None:
        """The answer of the events that were not read. If that is unknown, it reads them."""
        earlier = self._earlier
        for key, answer in earlier.get("answers", ()):
            if key == [time, is_eager]:
                return Moment(*answer) if answer else None
        if (bound := earlier.get("last_read" if is_eager else "latest_call")) is None:
            return None
        if is_eager and bound[0] <= time:
            return Moment(*bound[2])
        if is_eager or bound >= time:
            self._read({})
        return None

    def _read(self, earlier: dict[str, Any]) -> None:
        """Reads the events that follow a kept state."""
        run = self._marks.connection.execute
        loops: dict[object, _Loop] = defaultdict(_Loop)
        loops.update((place, _Loop(*loop)) for place, loop in earlier.get("loops", ()))
        iterators = set(earlier.get("iterators", ()))
        resets, unused = earlier.get("resets", 0), earlier.get("unused")
        events: list[_Event] = []
        given = [*self._key, earlier.get("seq", -1), list(self._ops)]
        for op_id, step, time, inputs in run(_EXECUTIONS, given, prepare=False):
            op_type, is_call, functions, is_many_steps, has_gradient = self._ops[op_id]
            in_keras = next((_PHASES[name] for name in _PHASES if name in functions), None)
            if op_type == "MakeIterator":
                iterators.update(inputs[1:])
                continue
            if op_type == "AssignVariableOp":
                resets += "reset_metrics" in functions
                continue
            iterator = next(filter(iterators.__contains__, inputs or ()), None)
            if iterator and self._can_count:
                loop = loops[in_keras or op_id]
                token = resets if in_keras in ("train", "validation") else iterator
                if loop.token != token:
                    loop.epoch, loop.batch, loop.token = loop.epoch + 1, -1, token
                loop.batch += 1
                # Validation has the epoch of the training that it interrupts.
                epoch = (
                    loops["train"].epoch if "fit" in functions else None if in_keras else loop.epoch
                )
                unused = (epoch, None if is_many_steps else loop.batch)
            phase = in_keras or ("train" if has_gradient else None)
            epoch, batch = unused or (None, None)
            events.append(_Event(time, is_call, Moment(phase, epoch, batch, step)))
            unused = None if is_call else unused
        [(seq,)] = run(_LAST_SEQ, self._key, prepare=False)
        returns = [earlier.get("latest_call"), *(each.time for each in events if each.is_call)]
        reads = (each for each in reversed(events) if not each.is_call)
        self._earlier, self._events = earlier, events
        self._state = {
            "seq": seq,
            "loops": [(place, astuple(loop)) for place, loop in loops.items()],
            "iterators": sorted(iterators),
            "resets": resets,
            "unused": unused,
            "latest_call": max(
                (e for e in returns if e is not None and not isnan(e)), default=None
            ),
            "last_read": next(reads, earlier.get("last_read")),
        }
