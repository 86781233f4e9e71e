"""Loads an .execution file: eager ops, calls of top-level functions, and their output tensors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from archive.formats.messages import DebugEvent
from archive.formats.summaries import TensorCollector, mode_name
from archive.formats.text import storable
from archive.ingest.dumps.eager_loop import HEAD_EXECUTIONS, Executed, Loop, find_loop, is_call
from archive.ingest.dumps.outputs import UNKNOWN, Outputs, OutputSite, recount_steps
from archive.ingest.dumps.program import ProgramRows
from archive.ingest.dumps.tensors import Columns, TensorWriter
from archive.ingest.writer import Batch, Chunk, FileKey, RunWriter
from archive.store import ids
from archive.store.copy import Row, copy_columns, copy_rows, like_rows, update_rows
from archive.store.tables.tensors import calls, executions


class _Op(NamedTuple):
    op_id: int
    op_type: str
    # None for a plain op.
    function_id: int | None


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


_LISTS = ("input_tensor_ids", "output_tensor_ids", "output_device_numbers")


@dataclass
class _Pending:
    tensors: TensorCollector
    records: list[_Record] = field(default_factory=list)
    origins: list[tuple[Chunk, int]] = field(default_factory=list)


class ExecutionLoader:
    def __init__(self, writer: RunWriter, key: FileKey) -> None:
        assert key.set_id is not None
        self._connection = connection = writer.connection
        self._scope = scope = (writer.run_id, key.set_id)
        self._max_value_bytes = writer.options.max_value_bytes
        self._program = ProgramRows(connection, writer.run_id, key)
        self._ops: dict[tuple[bytes, bytes, int | None], _Op] = {}
        self._load_outputs()
        counted = connection.execute(
            "SELECT function_id, count(*) FROM calls WHERE run_id = %s AND set_id = %s GROUP BY 1",
            scope,
        )
        self._call_counts: Counter[int] = Counter(dict(counted.fetchall()))
        head = connection.execute(
            "SELECT seq, op_id, op_type, input_tensor_ids[1] FROM executions JOIN ops"
            " USING (run_id, op_id) WHERE run_id = %s AND set_id = %s ORDER BY seq LIMIT %s",
            [*scope, HEAD_EXECUTIONS],
        )
        self._head = {seq: Executed(*executed) for seq, *executed in head}
        [(numbers,)] = connection.execute(
            "SELECT eager_loop FROM file_sets WHERE run_id = %s AND set_id = %s", scope
        )
        self._loop = Loop.from_numbers(numbers) if numbers else None
        self._openers: int
        [(self._openers,)] = connection.execute(
            "SELECT count(*) FROM executions WHERE run_id = %s AND set_id = %s AND op_id = %s",
            [*scope, self._loop.opener if self._loop else None],
        )
        last = connection.execute(
            "SELECT wall_time FROM executions WHERE run_id = %s AND set_id = %s"
            " ORDER BY seq DESC LIMIT 1",
            scope,
        ).fetchone()
        self._last_wall_time: float | None = last[0] if last else None

    def _load_outputs(self) -> None:
        self._outputs = Outputs(self._connection, *self._scope, "eager")
        self._tensors = TensorWriter(self._connection, self._scope[0], self._outputs)
        self._sites: dict[tuple[int, ...], list[int]] = {}

    def load(self, batch: Batch) -> Mapping[str, int]:
        # A first batch of this size learns the loop before any step is stored.
        batch.limit(HEAD_EXECUTIONS)
        pending = _Pending(TensorCollector(self._max_value_bytes))
        for chunk in batch:
            for index, payload in enumerate(chunk.payloads):
                if not self._parse(payload, chunk, index, pending):
                    self._program.add_record(batch, chunk, index)
        counts: Mapping[str, int] = {}
        if pending.records:
            has_restepped = self._learn_loop(pending.records)
            counts = self._write(pending)
            if has_restepped:
                recount_steps(self._connection, *self._scope, "eager")
                self._load_outputs()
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
        op_id = ids.content_id("executed op", op_type, graph_id or "", stack_id or "")
        function_id = ids.function_id(graph_id or op_type) if is_call(op_type) else None
        kind = "eager" if function_id is None else "call"
        self._program.add_op(op_id, kind, graph_id, op_type, op_type, stack_id, seq)
        op = self._ops[key] = _Op(op_id, op_type, function_id)
        return op

    def _sites_of(self, record: _Record, count: int) -> list[int]:
        devices = record.output_device_numbers
        key = (record.op.op_id, record.mode, count, record.num_outputs, *devices)
        sites = self._sites.get(key)
        if sites is None:
            described = (_describe_output(record, position, count) for position in range(count))
            sites = self._sites[key] = list(map(self._outputs.add_site, described))
        return sites

    def _learn_loop(self, records: list[_Record]) -> bool:
        """Returns whether that changed the steps of stored executions."""
        stored = dict(self._head)
        for record in records[: HEAD_EXECUTIONS - len(stored)]:
            first_input = next(iter(record.input_tensor_ids), None)
            self._head[record.seq] = Executed(record.op.op_id, record.op.op_type, first_input)
        if len(self._head) == len(stored):
            return False
        loop = find_loop(list(self._head.values()))
        if loop == self._loop:
            return False
        self._loop, self._openers = loop, 0
        self._connection.execute(
            "UPDATE file_sets SET eager_loop = %s WHERE run_id = %s AND set_id = %s",
            [loop.as_numbers() if loop else None, *self._scope],
        )
        steps = {seq: self._next_step(each.op_id) for seq, each in stored.items()}
        self._restep({seq: step for seq, step in steps.items() if not is_call(stored[seq].op_type)})
        return bool(stored)

    def _restep(self, steps: Mapping[int, int | None]) -> None:
        if not steps:
            return
        run_id, set_id = self._scope
        rows = [(set_id, seq, step) for seq, step in steps.items()]
        update_rows(self._connection, executions, run_id, ["set_id", "seq"], ["step"], rows)
        eager_outputs = self._connection.execute(
            "SELECT output_id FROM outputs WHERE run_id = %s AND set_id = %s AND kind = 'eager'",
            self._scope,
        )
        self._connection.execute(
            "UPDATE tensors SET step = new_step"
            " FROM unnest(%b::int[], %b::int[]) AS given (at_seq, new_step)"
            " WHERE run_id = %s AND output_id = ANY(%b::int[]) AND seq = at_seq"
            " AND step IS DISTINCT FROM new_step",
            [list(steps), list(steps.values()), run_id, [each for (each,) in eager_outputs]],
        )

    def _next_step(self, op_id: int) -> int | None:
        if self._loop is None:
            return None
        self._openers += op_id == self._loop.opener
        return self._loop.step(op_id, self._openers)

    def _write(self, pending: _Pending) -> Mapping[str, int]:
        run_id, set_id = self._scope
        call_rows: list[Row] = []
        steps = []
        for op, seq, wall_time, *_ in pending.records:
            step = self._next_step(op.op_id)
            if op.function_id is not None:
                step = self._call_counts[op.function_id]
                self._call_counts[op.function_id] += 1
                call = (op.op_id, op.function_id, step, wall_time, self._last_wall_time)
                call_rows.append((run_id, set_id, seq, *call))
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
