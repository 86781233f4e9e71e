"""Rows for the records that describe the program: source, frames, graphs, ops and devices."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from google.protobuf.message import DecodeError
from psycopg import sql

from archive.db import ids
from archive.db.copy import Row, copy_rows, insert_new, unnest
from archive.db.locks import source_text_lock
from archive.db.tables import dumps
from archive.db.tables.ops import op_inputs, ops
from archive.db.tables.runs import devices
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.text import storable
from archive.ingest.importers.batch import RowBatch
from archive.ingest.writer import Batch, Chunk, FileKey, RunWriter

# The payloads that each file is for. Any other is kept in other_events.
_PAYLOADS = {
    "metadata": {"debug_metadata"},
    "source_files": {"source_file"},
    "stack_frames": {"stack_frame_with_id"},
    "graphs": {"debugged_graph", "graph_op_creation", "debugged_device"},
}
_TOTALS = {
    dumps.source_files: "source_files",
    dumps.stack_frames: "stack_frames",
    dumps.op_creations: "graph_ops",
}
_OP_COLUMNS = (
    *("run_id", "op_id", "kind", "graph_id", "graph"),
    *("op_name", "op_type", "stack_id", "position"),
)
_INPUT = re.compile(r"(?P<control>\^)?(?P<name>.*?)(?::(?P<slot>\d{1,9}))?", re.DOTALL)

# Each record is held as Python objects until its batch is written.
_MAX_BATCH_RECORDS = 20_000


class ProgramRows:
    """Buffers the small rows that the records of one dump file give rise to."""

    def __init__(self, writer: RunWriter, key: FileKey) -> None:
        self._connection = writer.connection
        self._run_id = writer.run_id
        self._key = key
        self._records: dict[sa.Table, list[Row]] = defaultdict(list)
        self._texts: dict[bytes, Any] = {}
        self._ops: dict[int, Row] = {}
        self._inputs: list[Row] = []
        self._shared = RowBatch()
        self._stack_ids: dict[bytes, int | None] = {}

    def load(self, batch: Batch) -> Mapping[str, int]:
        batch.limit(_MAX_BATCH_RECORDS)
        for chunk in batch:
            for index in range(len(chunk.payloads)):
                self.add_record(batch, chunk, index)
        return self.flush()

    def add_record(self, batch: Batch, chunk: Chunk, index: int) -> None:
        try:
            event = DebugEvent.FromString(chunk.payloads[index])
        except DecodeError:
            self.keep_rejected(batch, chunk, index, "it is not a DebugEvent")
            return
        seq = chunk.first_seq + index
        payload = event.WhichOneof("what")
        common = (self._run_id, self._key.set_id, seq, event.wall_time, event.step or None)
        is_extra_metadata = payload == "debug_metadata" and seq > 0
        if payload not in _PAYLOADS.get(self._key.kind, ()) or is_extra_metadata:
            graph_id = storable(event.graph_id) if payload == "graph_id" else None
            self._keep_bytes(chunk, index, event.wall_time, event.step or None, payload, graph_id)
        elif payload == "source_file":
            self._add_source(common, event.source_file, seq if chunk.is_seq_exact else None)
        elif payload == "stack_frame_with_id":
            self._add_frame(common, event.stack_frame_with_id)
        elif payload == "debugged_graph":
            self._add_graph(common, event.debugged_graph)
        elif payload == "graph_op_creation":
            self._add_op_creation(common, event.graph_op_creation, seq)
        elif payload == "debugged_device":
            device = event.debugged_device
            device_id = self.add_device(storable(device.device_name))
            self._records[dumps.debugged_devices].append((*common, device.device_id, device_id))

    def keep_rejected(self, batch: Batch, chunk: Chunk, index: int, reason: str) -> None:
        batch.reject(chunk, index, reason)
        self._keep_bytes(chunk, index, None, None, None, None)

    def add_device(self, name: str) -> int:
        device_id = ids.device_id(name)
        self._shared.add(devices, device_id, [(name,)])
        return device_id

    def add_op(
        self,
        op_id: int,
        kind: str,
        graph_id: str | None,
        name: str,
        op_type: str | None = None,
        stack_id: int | None = None,
        position: int | None = None,
    ) -> None:
        """Adds an op. One without a type is a placeholder until its creation record arrives."""
        graph = graph_id if kind == "graph" else "(eager)"
        row = (self._run_id, op_id, kind, graph_id, graph, name, op_type, stack_id, position)
        self._ops.setdefault(op_id, row)

    def add_stack(self, location: Any) -> int | None:
        serialised = location.SerializeToString()
        if serialised in self._stack_ids:
            return self._stack_ids[serialised]
        stack_id = None
        if location.stack_frame_ids:
            stack_id = ids.content_id("stack", location.host_name, *location.stack_frame_ids)
            frame_ids = list(map(ids.frame_id, location.stack_frame_ids))
            self._shared.add(dumps.stacks, stack_id, [(storable(location.host_name), frame_ids)])
        self._stack_ids[serialised] = stack_id
        return stack_id

    def flush(self) -> Counter[str]:
        self._flush_texts()
        self._shared.flush(self._connection, self._run_id)
        self._flush_ops()
        counts: Counter[str] = Counter()
        for table, rows in self._records.items():
            # Derived columns come last, and are left to be filled in.
            copy_rows(self._connection, table, rows, table.columns.keys()[: len(rows[0])])
            if table in _TOTALS:
                counts[_TOTALS[table]] = len(rows)
        for buffer in (self._records, self._texts, self._ops, self._inputs, self._stack_ids):
            buffer.clear()
        return counts

    def _keep_bytes(self, chunk: Chunk, index: int, *known: Any) -> None:
        seq = chunk.first_seq + index
        row = (self._run_id, self._key.file_id, seq, *known, chunk.payloads[index])
        self._records[dumps.other_events].append(row)

    def _add_source(self, common: Row, source: Any, file_index: int | None) -> None:
        digest = None
        if source.lines:
            digest = ids.content_digest(b"\n".join(source.lines), len(source.lines))
            self._texts[digest] = source
        place = (storable(source.file_path), storable(source.host_name))
        self._records[dumps.source_files].append((*common, file_index, *place, digest))

    def _add_frame(self, common: Row, frame: Any) -> None:
        at = frame.file_line_col
        self._records[dumps.stack_frames].append(
            (
                *common,
                *(ids.frame_id(frame.id), storable(frame.id)),
                *(at.file_index, at.line or None, at.col or None),
                *(storable(at.func), storable(at.code) or None),
            )
        )

    def _add_graph(self, common: Row, graph: Any) -> None:
        self._records[dumps.debugged_graphs].append(
            (
                *common,
                *(storable(graph.graph_id), storable(graph.graph_name)),
                storable(graph.outer_context_id) or None,
                list(map(storable, graph.instrumented_ops)),
                *(graph.original_graph_def or None, graph.instrumented_graph_def or None),
            )
        )

    def _add_op_creation(self, common: Row, op: Any, seq: int) -> None:
        graph_id, name, op_type = map(storable, (op.graph_id, op.op_name, op.op_type))
        op_id = ids.graph_op_id(graph_id, name)
        stack_id = self.add_stack(op.code_location)
        input_names = list(map(storable, op.input_names))
        self.add_op(op_id, "graph", graph_id, name, op_type, stack_id, seq)
        for position, input_name in enumerate(input_names):
            edge = _INPUT.fullmatch(input_name)
            assert edge is not None
            producer = (ids.graph_op_id(graph_id, edge["name"]), edge["name"])
            slot = None if edge["control"] else int(edge["slot"] or 0)
            self._inputs.append((self._run_id, op_id, position, *producer, slot, slot is None))
        self._records[dumps.op_creations].append(
            (
                *common,
                *(op_id, op_type, storable(op.graph_name), storable(op.device_name) or None),
                *(input_names, op.num_outputs, list(op.output_tensor_ids), stack_id),
            )
        )

    def _flush_texts(self) -> None:
        if not self._texts:
            return
        source_text_lock(self._connection)
        stored = self._connection.execute(
            "SELECT text_digest FROM source_texts WHERE text_digest = ANY(%b)", [list(self._texts)]
        )
        for (digest,) in stored:
            del self._texts[digest]
        rows = [(key, list(map(storable, each.lines))) for key, each in self._texts.items()]
        copy_rows(self._connection, dumps.source_texts, rows)

    def _flush_ops(self) -> None:
        if not self._ops:
            return
        given, values = unnest(ops, _OP_COLUMNS, list(self._ops.values()))
        statement = sql.SQL(
            "INSERT INTO ops ({}) SELECT * FROM {} ON CONFLICT (run_id, op_id) DO UPDATE"
            " SET (op_type, stack_id, position)"
            " = (excluded.op_type, excluded.stack_id, excluded.position)"
            " WHERE ops.op_type IS NULL AND excluded.op_type IS NOT NULL"
        ).format(sql.SQL(", ").join(map(sql.Identifier, _OP_COLUMNS)), given)
        self._connection.execute(statement, values)
        insert_new(self._connection, op_inputs, self._inputs)
