"""Loads an .execution file: eager ops, calls of top-level functions, and their output tensors."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from archive.analysis.marks import Marks
from archive.analysis.tensors.steps.call_ops import call_op_id, dispatch_frames
from archive.analysis.tensors.steps.eager_loop import HEAD_EXECUTIONS, find_loop, is_call
from archive.analysis.tensors.steps.executions import resume_numbering, save_loop
from archive.analysis.tensors.steps.rollups import UNKNOWN
from archive.db import ids
from archive.db.copy import ColumnCopy, Row, copy_columns, copy_rows
from archive.db.tables.tensors import calls, executions
from archive.formats.dumps.executions import ExecutionDecoder, Executions
from archive.formats.dumps.summaries import Mode, TensorCollector, mode_name
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints
from archive.ingest.importers.dumps.outputs import Outputs, OutputSite
from archive.ingest.importers.dumps.program import ProgramRows
from archive.ingest.importers.dumps.tensors import Columns, TensorWriter
from archive.ingest.writer import Batch, Chunk, FileKey, RunWriter

# A batch's tensors are held until its executions are stored.
_MAX_BATCH_RECORDS = 100_000
_AS_RECORDED = (
    *("num_outputs", "mode"),
    *("input_tensor_ids", "output_tensor_ids", "output_device_numbers"),
)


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


class _Decoded(NamedTuple):
    executions: Executions
    seq: Ints
    tensors: TensorCollector

    @property
    def has_true_step(self) -> NDArray[np.bool_]:
        """Where `record` wrote the step. Only it uses this mode."""
        mode, step = self.executions.mode, self.executions.event_step
        return np.asarray((mode == Mode.FULL_NUMERICS) & (step >= 0) & (step < 2**31))


class ExecutionLoader:
    """Loads executions, with the steps known so far. `assign_steps` may correct them later."""

    def __init__(self, writer: RunWriter, key: FileKey) -> None:
        assert key.set_id is not None
        self._connection = connection = writer.connection
        self._scope = scope = (writer.run_id, key.set_id)
        self._decoder = ExecutionDecoder(writer.options.max_value_bytes)
        self._program = ProgramRows(writer, key)
        # By kind of execution: the op, and as columns its id, its member and whether it is a call.
        self._ops: list[_Op] = []
        self._op_columns = np.zeros((3, 0), np.int64)
        self._outputs = Outputs(connection, *scope, "eager")
        self._tensors = TensorWriter(connection, writer.run_id, self._outputs)
        self._dispatch = dispatch_frames(connection, writer.run_id)
        numbering = resume_numbering(Marks(connection, writer.run_id), key.set_id)
        self._functions, self._call_counts, self._loop, self._openers, self._head = numbering
        last = connection.execute(
            "SELECT wall_time FROM executions WHERE run_id = %s AND set_id = %s"
            " ORDER BY seq DESC LIMIT 1",
            scope,
        ).fetchone()
        self._last_wall_time: float | None = last[0] if last else None

    def load(self, batch: Batch) -> Mapping[str, int]:
        is_learning = self._head is not None and not self._head.is_whole
        # A first batch of this size learns the loop before any step is stored.
        batch.limit(HEAD_EXECUTIONS if is_learning else _MAX_BATCH_RECORDS)
        blocks: Iterator[_Decoded] = (self._decode(batch, chunk) for chunk in batch)
        if is_learning:
            head = list(blocks)
            self._learn_loop(head)
            blocks = iter(head)
        call_rows: list[Row] = []
        with self._tensors.batch() as counts:
            while stored := self._copy_executions(blocks, call_rows):
                for collected, records in stored:
                    self._tensors.write(collected, records)
                    counts["executions"] += len(records["seq"])
                self._tensors.pause()
        copy_rows(self._connection, calls, call_rows)
        self._program.flush()
        return counts

    def _copy_executions(
        self, blocks: Iterator[_Decoded], call_rows: list[Row]
    ) -> list[tuple[TensorCollector, Columns]]:
        """Stores blocks up to one with values, which are too large to hold; gives their tensors."""
        stored: list[tuple[TensorCollector, Columns]] = []
        with ExitStack() as stack:
            for block in blocks:
                if not stored:
                    opening = copy_columns(self._connection, executions, run_id=self._scope[0])
                    copy = stack.enter_context(opening)
                # The server stores this block while the next is decoded.
                stored.append((block.tensors, self._write(block, copy, call_rows)))
                if block.tensors.values:
                    break
        return stored

    def _decode(self, batch: Batch, chunk: Chunk) -> _Decoded:
        """It does not use the connection."""
        block = self._decoder.decode(chunk.payloads)
        records = block.executions.record
        if block.new_kinds:
            new = [self._add_kind(each, chunk.first_seq + at) for at, each in block.new_kinds]
            self._ops += new
            columns = [(op.op_id, op.member, op.function_id is not None) for op in new]
            self._op_columns = np.concatenate([self._op_columns, np.array(columns).T], axis=1)
        if len(records) < len(chunk.payloads):
            for index in np.setdiff1d(np.arange(len(chunk.payloads)), records).tolist():
                self._program.add_record(batch, chunk, index)
        block.tensors.groups()
        for index, reason in block.tensors.failures.items():
            self._program.keep_rejected(batch, chunk, int(records[index]), reason)
        return _Decoded(block.executions, chunk.first_seq + records, block.tensors)

    def _add_kind(self, execution: Any, seq: int) -> _Op:
        stack_id = self._program.add_stack(execution.code_location)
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
        for site in _sites_of(op_id, execution):
            self._outputs.add_site(site)
        return _Op(op_id, op_type, function_id, stack_id)

    def _learn_loop(self, blocks: Iterable[_Decoded]) -> None:
        assert self._head is not None
        head, stored = self._head, len(self._head.op_ids)
        op_types = {op.member: op.op_type for op in self._ops}
        for block in blocks:
            found, is_inferred = block.executions, ~block.has_true_step
            firsts = list(compress(found.input_tensor_ids.firsts(), is_inferred.tolist()))
            head.extend(self._op_columns[1, found.kind[is_inferred]].tolist(), firsts, op_types)
        if len(head.op_ids) > stored and (loop := find_loop(head)) != self._loop:
            self._loop = loop
            save_loop(self._connection, *self._scope, loop)
            self._openers = head.op_ids[:stored].count(loop.opener) if loop else 0

    def _infer_steps(self, members: Ints) -> Ints:
        if self._loop is None:
            return np.full(len(members), UNKNOWN)
        steps, self._openers = self._loop.steps(members, self._openers)
        return steps

    def _write(self, block: _Decoded, copy: ColumnCopy, call_rows: list[Row]) -> Columns:
        """Sends the executions, and returns what their tensors take from them."""
        run_id, set_id = self._scope
        found, is_given = block.executions, block.has_true_step
        op_ids, members, is_a_call = self._op_columns[:, found.kind]
        steps = found.event_step.copy()
        steps[~is_given] = self._infer_steps(members[~is_given])
        times = [self._last_wall_time, *found.wall_time.tolist()]
        self._last_wall_time = times[-1]
        for index in np.flatnonzero(is_a_call).tolist():
            op = self._ops[found.kind[index]]
            if not is_given[index]:
                steps[index] = self._call_counts[op.member]
            self._call_counts[op.member] += 1
            call = (op.op_id, op.function_id, int(steps[index]), times[index + 1], times[index])
            call_rows.append((run_id, set_id, int(block.seq[index]), *call, op.stack_id))
        records = {"seq": block.seq, "step": steps}
        records |= {name: getattr(found, name) for name in ("wall_time", "event_step")}
        values = {name: getattr(found, name) for name in _AS_RECORDED}
        values |= {"run_id": run_id, "set_id": set_id, "op_id": op_ids, **records}
        is_null = {"step": steps == UNKNOWN, "event_step": found.event_step == 0}
        copy.write_uneven(len(steps), values, is_null)
        return records | {"execution_seq": block.seq}


def _sites_of(op_id: int, execution: Any) -> Iterator[OutputSite]:
    count, numbers = len(execution.tensor_protos), execution.output_tensor_device_ids[:]
    # Some outputs get no proto, and then nothing says which output a proto belongs to.
    is_complete = count == execution.num_outputs
    for position in range(count):
        devices = numbers[position : position + 1] if is_complete else numbers
        device = devices[0] if len(set(devices)) == 1 else None
        slot = position if is_complete else None
        yield OutputSite(op_id, slot, position, device, mode_name(execution.tensor_debug_mode))
