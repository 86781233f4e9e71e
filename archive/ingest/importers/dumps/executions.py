"""Loads an .execution file: eager ops, calls of top-level functions, and their output tensors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from archive.analysis.tensors.steps.call_ops import call_op_id, dispatch_frames
from archive.analysis.tensors.steps.eager_loop import HEAD_EXECUTIONS, Executed, find_loop, is_call
from archive.analysis.tensors.steps.executions import HAS_TRUE_STEP, read_head, read_loop, save_loop
from archive.analysis.tensors.steps.functions import find_functions
from archive.analysis.tensors.steps.rollups import UNKNOWN
from archive.db import ids
from archive.db.copy import Row, copy_columns, copy_rows, like_rows
from archive.db.tables.tensors import calls, executions
from archive.formats.dumps.summaries import Mode, TensorCollector, mode_name
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.text import storable
from archive.ingest.importers.dumps.outputs import Outputs, OutputSite
from archive.ingest.importers.dumps.program import ProgramRows
from archive.ingest.importers.dumps.tensors import Columns, TensorWriter
from archive.ingest.writer import Batch, Chunk, FileKey, RunWriter


class _Op(NamedTuple):
    op_id: int
    op_type: str
    # None for a plain op.
    function_id: int | None
    stack_id: int | None

    @property
    def member(self) -> int:
        """What stands for it in the loop."""
        return self.function_id or self.op_id


class _Record(NamedTuple):
    op: _Op
    seq: int
    wall_time: float
    event_step: int
    num_outputs: int
    mode: int
    input_tensor_ids: list[int]
    output_tensor_ids: list[int]
    output_device_numbers: list[int]

    @property
    def true_step(self) -> int | None:
        """The step that `record` wrote. Only it uses this mode."""
        is_given = self.mode == Mode.FULL_NUMERICS and 0 <= self.event_step < 2**31
        return self.event_step if is_given else None


_LISTS = ("input_tensor_ids", "output_tensor_ids", "output_device_numbers")


@dataclass
class _Pending:
    tensors: TensorCollector
    records: list[_Record] = field(default_factory=list)
    origins: list[tuple[Chunk, int]] = field(default_factory=list)


class ExecutionLoader:
    """Loads executions, with the steps known so far. `assign_steps` may correct them later."""

    def __init__(self, writer: RunWriter, key: FileKey) -> None:
        assert key.set_id is not None
        self._connection = connection = writer.connection
        self._scope = scope = (writer.run_id, key.set_id)
        self._max_value_bytes = writer.options.max_value_bytes
        self._program = ProgramRows(writer, key)
        self._ops: dict[tuple[bytes, bytes, int | None], _Op] = {}
        self._outputs = Outputs(connection, *scope, "eager")
        self._tensors = TensorWriter(connection, writer.run_id, self._outputs)
        self._sites: dict[tuple[int, ...], list[int]] = {}
        self._dispatch = dispatch_frames(connection, writer.run_id)
        self._functions = find_functions(connection, writer.run_id)
        counted = connection.execute(
            "SELECT function_id, count(*) FROM calls WHERE run_id = %s AND set_id = %s GROUP BY 1",
            scope,
        )
        self._call_counts: Counter[int] = Counter(dict(counted.fetchall()))
        self._head = read_head(connection, *scope, self._functions)
        self._loop = read_loop(connection, *scope)
        opener = self._loop.opener if self._loop else 0
        [(eager_openers,)] = connection.execute(
            "SELECT count(*) FROM executions WHERE run_id = %s AND set_id = %s AND op_id = %s"
            f" AND NOT {HAS_TRUE_STEP}",
            [*scope, opener],
        )
        self._openers: int = eager_openers + self._call_counts[opener]
        last = connection.execute(
            "SELECT wall_time FROM executions WHERE run_id = %s AND set_id = %s"
            " ORDER BY seq DESC LIMIT 1",
            scope,
        ).fetchone()
        self._last_wall_time: float | None = last[0] if last else None

    def load(self, batch: Batch) -> Mapping[str, int]:
        # A first batch of this size learns the loop before any step is stored.
        batch.limit(HEAD_EXECUTIONS)
        pending = _Pending(TensorCollector(self._max_value_bytes))
        for chunk in batch:
            for index, payload in enumerate(chunk.payloads):
                if not self._parse(payload, chunk, index, pending):
                    self._program.add_record(batch, chunk, index)
        self._learn_loop(pending.records)
        counts = self._write(pending) if pending.records else {}
        for record, reason in pending.tensors.failures.items():
            self._program.keep_rejected(batch, *pending.origins[record], reason)
        self._program.flush()
        return {**counts, "executions": len(pending.records)}

    def _parse(self, payload: bytes, chunk: Chunk, index: int, pending: _Pending) -> bool:
        try:
            event = DebugEvent.FromString(payload)
        except DecodeError:
            return False
        if not event.HasField("execution"):
            return False
        execution, seq = event.execution, chunk.first_seq + index
        record = _Record(
            self._op_of(execution, seq),
            seq,
            event.wall_time,
            event.step,
            execution.num_outputs,
            execution.tensor_debug_mode,
            execution.input_tensor_ids[:],
            execution.output_tensor_ids[:],
            execution.output_tensor_device_ids[:],
        )
        # A slice is a list, and spares the exception that ends iteration over a repeated field.
        protos = execution.tensor_protos[:]
        for site, proto in zip(self._sites_of(record, len(protos)), protos, strict=True):
            pending.tensors.add(len(pending.records), site, record.mode, proto)
        pending.records.append(record)
        pending.origins.append((chunk, index))
        return True

    def _op_of(self, execution: Any, seq: int) -> _Op:
        stack_id = self._program.add_stack(execution.code_location)
        key = (execution.op_type, execution.graph_id, stack_id)
        if op := self._ops.get(key):
            return op
        op_type, graph_id = storable(execution.op_type), storable(execution.graph_id) or None
        if is_call(op_type):
            frame_ids = map(ids.frame_id, execution.code_location.stack_frame_ids)
            op_id = call_op_id(op_type, graph_id, frame_ids, self._dispatch)
            function_id = self._functions.of_call(self._scope[1], op_type, graph_id)
        else:
            op_id = ids.content_id("executed op", op_type, graph_id or "", stack_id or "")
            function_id = None
        kind = "eager" if function_id is None else "call"
        self._program.add_op(op_id, kind, graph_id, op_type, op_type, stack_id, seq)
        op = self._ops[key] = _Op(op_id, op_type, function_id, stack_id)
        return op

    def _sites_of(self, record: _Record, count: int) -> list[int]:
        devices = record.output_device_numbers
        key = (record.op.op_id, record.mode, count, record.num_outputs, *devices)
        sites = self._sites.get(key)
        if sites is None:
            described = (_describe_output(record, position, count) for position in range(count))
            sites = self._sites[key] = list(map(self._outputs.add_site, described))
        return sites

    def _learn_loop(self, records: list[_Record]) -> None:
        stored = len(self._head)
        inferred = [each for each in records if each.true_step is None]
        for record in inferred[: HEAD_EXECUTIONS - stored]:
            first_input = next(iter(record.input_tensor_ids), None)
            self._head.append(Executed(record.op.member, record.op.op_type, first_input))
        if len(self._head) > stored and (loop := find_loop(self._head)) != self._loop:
            self._loop, self._openers = loop, 0
            save_loop(self._connection, *self._scope, loop)
            for each in self._head[:stored]:
                self._next_step(each.op_id)

    def _next_step(self, member: int) -> int | None:
        if self._loop is None:
            return None
        self._openers += member == self._loop.opener
        return self._loop.step(member, self._openers)

    def _write(self, pending: _Pending) -> Mapping[str, int]:
        run_id, set_id = self._scope
        call_rows: list[Row] = []
        steps = []
        for record in pending.records:
            op, seq, wall_time, *_ = record
            given = record.true_step
            step = self._next_step(op.member) if given is None else given
            if op.function_id is not None:
                step = self._call_counts[op.function_id] if given is None else given
                self._call_counts[op.function_id] += 1
                call = (op.op_id, op.function_id, step, wall_time, self._last_wall_time)
                call_rows.append((run_id, set_id, seq, *call, op.stack_id))
            self._last_wall_time = wall_time
            steps.append(UNKNOWN if step is None else step)
        fields = dict(zip(_Record._fields, zip(*pending.records, strict=True), strict=True))
        columns = {name: np.array(fields[name]) for name in ("seq", "wall_time", "event_step")}
        columns["step"] = np.array(steps)
        self._copy_executions(columns, fields)
        copy_rows(self._connection, calls, call_rows)
        with self._tensors.batch() as counts:
            self._tensors.write(pending.tensors, columns | {"execution_seq": columns["seq"]})
        return counts

    def _copy_executions(self, columns: Columns, fields: Mapping[str, Sequence[Any]]) -> None:
        run_id, set_id = self._scope
        numbers = {name: np.array(fields[name]) for name in ("num_outputs", "mode")}
        numbers |= {"op_id": np.array([op.op_id for op in fields["op"]]), **columns}
        is_null = {"step": numbers["step"] == UNKNOWN, "event_step": numbers["event_step"] == 0}
        lengths = (np.array(list(map(len, fields[name]))) for name in _LISTS)
        with copy_columns(self._connection, executions, run_id=run_id) as copy:
            for rows in like_rows(*is_null.values(), *lengths):
                nulls = {name for name, mask in is_null.items() if mask[rows[0]]}
                values = {name: numbers[name][rows] for name in numbers.keys() - nulls}
                for name in _LISTS:
                    values[name] = np.array([fields[name][row] for row in rows.tolist()], np.int64)
                copy.write(len(rows), {"run_id": run_id, "set_id": set_id, **values})


def _describe_output(record: _Record, position: int, count: int) -> OutputSite:
    # Some outputs get no proto, and then nothing says which output a proto belongs to.
    is_complete = count == record.num_outputs
    numbers = record.output_device_numbers
    devices = numbers[position:][:1] if is_complete else numbers
    device = devices[0] if len(set(devices)) == 1 else None
    slot = position if is_complete else None
    return OutputSite(record.op.op_id, slot, position, device, mode_name(record.mode))
