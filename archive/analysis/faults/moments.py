"""The phase, epoch and batch of a record: as `record` noted them, or else from the eager code."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from archive.analysis.faults.finding import Moment
from archive.db.database import Connection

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
    WHERE run_id = %s AND set_id = %s AND op_id = ANY(%s) ORDER BY seq
"""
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


class Moments:
    def __init__(self, connection: Connection, run_id: int, is_noted: bool) -> None:
        self._connection, self._run_id, self._is_noted = connection, run_id, is_noted
        self._timeline = cache(lambda set_id: list(self._follow(set_id)))

    def of(self, set_id: int, step: int | None, wall_time: float | None, is_eager: bool) -> Moment:
        """Places a record that was made at this time."""
        if self._is_noted:
            row = self._connection.execute(_NOTED, [self._run_id, set_id, wall_time]).fetchone()
            return Moment(*(row or ()))._replace(step=step)
        if wall_time is None or step is None:
            return Moment(step=step)
        timeline = self._timeline(set_id)
        if is_eager:  # It follows the read of its batch.
            near = (m for time, is_call, m in timeline[::-1] if not is_call and time <= wall_time)
        else:  # Its call is recorded when it returns.
            near = (m for time, is_call, m in timeline if is_call and time >= wall_time)
        found = next(near, None)
        return found if found and found.step == step else Moment(step=step)

    def _follow(self, set_id: int) -> Iterator[tuple[float, bool, Moment]]:
        """Yields each read of a batch and each call, with its time and whether it is a call."""
        run = self._connection.execute
        ops = {row[0]: row[1:] for row in run(_EVENTS, {"run": self._run_id})}
        can_count = not run(_HAS_GAPS, [self._run_id]).rowcount
        loops: dict[object, _Loop] = defaultdict(_Loop)
        iterators: set[int] = set()
        resets, unused = 0, None
        for op_id, step, time, inputs in run(_EXECUTIONS, [self._run_id, set_id, list(ops)]):
            op_type, is_call, functions, is_many_steps, has_gradient = ops[op_id]
            in_keras = next((_PHASES[name] for name in _PHASES if name in functions), None)
            if op_type == "MakeIterator":
                iterators.update(inputs[1:])
                continue
            if op_type == "AssignVariableOp":
                resets += "reset_metrics" in functions
                continue
            if (iterator := next(filter(iterators.__contains__, inputs or ()), None)) and can_count:
                loop = loops[in_keras or op_id]
                if loop.token != (
                    token := resets if in_keras in ("train", "validation") else iterator
                ):
                    loop.epoch, loop.batch, loop.token = loop.epoch + 1, -1, token
                loop.batch += 1
                # Validation has the epoch of the training that it interrupts.
                epoch = (
                    loops["train"].epoch if "fit" in functions else None if in_keras else loop.epoch
                )
                unused = (epoch, None if is_many_steps else loop.batch)
            phase = in_keras or ("train" if has_gradient else None)
            yield time, is_call, Moment(phase, *(unused or (None, None)), step)
            unused = None if is_call else unused
