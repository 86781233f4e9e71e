"""Loads a .graph_execution_traces file, and redoes its steps when their grounds arrive late."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from archive.formats.summaries import TensorCollector, mode_name
from archive.formats.traces import NOT_A_TRACE, TraceBlock, TraceDecoder
from archive.ingest.dumps.outputs import UNKNOWN, Outputs, OutputSite, recount_steps
from archive.ingest.dumps.program import ProgramRows
from archive.ingest.dumps.tensors import TensorWriter
from archive.ingest.dumps.trace_steps import TraceSteps
from archive.ingest.overlap import one_ahead
from archive.ingest.writer import Batch, Chunk, FileKey, RunWriter
from archive.store import ids
from archive.store.copy import update_rows
from archive.store.database import Connection
from archive.store.tables.tensors import outputs

_RESTEP_ROWS = 100_000


class TraceLoader:
    """Expects `restep_traces` to have run since the set's calls or the run's graphs last grew."""

    def __init__(self, writer: RunWriter, key: FileKey) -> None:
        assert key.set_id is not None
        self._scope = (writer.connection, writer.run_id, key.set_id)
        self._max_value_bytes = writer.options.max_value_bytes
        self._decoder = TraceDecoder()
        self._program = ProgramRows(writer.connection, writer.run_id, key)
        self._outputs = Outputs(*self._scope, "graph")
        self._tensors = TensorWriter(writer.connection, writer.run_id, self._outputs)
        self._steps = TraceSteps(*self._scope)
        for _, port, total, in_tail in _stored_ports(self._steps, *self._scope):
            self._steps.recall(port, total - in_tail, in_tail)
        self._port_of_site = np.zeros(0, np.int64)

    def load(self, batch: Batch) -> Mapping[str, int]:
        with self._tensors.batch() as counts:
            blocks = map(self._decode, batch)
            for chunk, block, collected in blocks:
                self._store(batch, chunk, block, collected)
                if collected.values:
                    break
            # Summaries stream into one COPY, but each block of values waits for the server.
            for decoded in one_ahead(blocks):
                self._store(batch, *decoded)
        self._program.flush()
        _save_basis(self._steps, *self._scope)
        return {**counts, "graph_traces": counts["tensors"]}

    def _decode(self, chunk: Chunk) -> tuple[Chunk, TraceBlock, TensorCollector]:
        collected = TensorCollector(self._max_value_bytes)
        return chunk, self._decoder.decode(chunk.payloads, collected), collected

    def _store(
        self, batch: Batch, chunk: Chunk, block: TraceBlock, collected: TensorCollector
    ) -> None:
        self._register_new_sites()
        is_trace = block.site != NOT_A_TRACE
        steps, call_seqs = np.full((2, len(is_trace)), UNKNOWN)
        steps[is_trace], call_seqs[is_trace] = self._steps.assign(
            self._port_of_site[block.site[is_trace]], block.wall_time[is_trace]
        )
        records = {
            "seq": chunk.first_seq + np.arange(len(is_trace)),
            "wall_time": block.wall_time,
            "event_step": block.event_step,
            "step": steps,
            "execution_seq": call_seqs,
        }
        self._tensors.write(collected, records)
        for index in np.flatnonzero(~is_trace).tolist():
            self._program.add_record(batch, chunk, index)
        for index, reason in collected.failures.items():
            self._program.keep_rejected(batch, chunk, index, reason)

    def _register_new_sites(self) -> None:
        ports = []
        for site in self._decoder.sites[len(self._port_of_site) :]:
            op_id = ids.graph_op_id(site.graph_id, site.op_name)
            self._program.add_op(op_id, "graph", site.graph_id, site.op_name)
            device_id = self._program.add_device(site.device) if site.device else None
            mode = mode_name(site.mode)
            self._outputs.add_site(OutputSite(op_id, site.slot, site.slot, device_id, mode))
            ports.append(self._steps.port(site.graph_id, site.op_name, site.slot))
        if ports:
            self._port_of_site = np.append(self._port_of_site, ports)


def restep_traces(connection: Connection, run_id: int, set_id: int) -> None:
    """Gives stored traces the steps they would have had if today's calls and graphs came first."""
    scope = (connection, run_id, set_id)
    [(stored_basis,)] = connection.execute(
        "SELECT trace_step_basis FROM file_sets WHERE run_id = %s AND set_id = %s", scope[1:]
    )
    if stored_basis is None:
        return
    steps = TraceSteps(*scope)
    stored = _stored_ports(steps, *scope)
    basis = steps.basis()
    if basis == stored_basis:
        return
    is_tail_enough = basis[0] == stored_basis[0]
    if is_tail_enough:
        for _, port, total, in_tail in stored:
            steps.recall(port, total - in_tail, 0)
    with connection.transaction():
        port_of_output = {output_id: port for output_id, port, _, _ in stored}
        tail_counts, has_moved = _reassign(
            connection, run_id, steps, port_of_output, is_tail_enough
        )
        counted = [(output_id, tail_counts[output_id]) for output_id in port_of_output]
        update_rows(connection, outputs, run_id, ["output_id"], ["tail_count"], counted)
        if has_moved:
            recount_steps(*scope, "graph")
        _save_basis(steps, *scope)


def _reassign(
    connection: Connection,
    run_id: int,
    steps: TraceSteps,
    port_of_output: Mapping[int, int],
    tail_only: bool,
) -> tuple[Counter[int], bool]:
    """Returns how many traces of each output remain in the tail, and whether a step changed."""
    scope = "run_id = %(run)s AND output_id = ANY(%(outputs)b::int[])"
    if tail_only:
        scope += " AND execution_seq IS NULL"
    parameters = {"run": run_id, "outputs": list(port_of_output)}
    tail_counts: Counter[int] = Counter()
    has_moved = False
    with connection.cursor("restep", binary=True) as stored:
        stored.execute(
            "SELECT wall_time, output_id, seq, coalesce(step, -1), coalesce(execution_seq, -1)"
            f" FROM tensors WHERE {scope} ORDER BY seq",
            parameters,
        )
        while rows := stored.fetchmany(_RESTEP_ROWS):
            wall_times, output_ids, seqs, old_steps, old_calls = map(np.array, zip(*rows))  # noqa: B905
            ports = np.array([port_of_output[each] for each in output_ids.tolist()])
            new_steps, new_calls = steps.assign(ports, wall_times)
            tail_counts.update(output_ids[new_calls == UNKNOWN].tolist())
            has_moved |= bool((new_steps != old_steps).any())
            differs = (new_steps != old_steps) | (new_calls != old_calls)
            if differs.any():
                changes = {"seqs": seqs, "steps": new_steps, "calls": new_calls}
                connection.execute(
                    "UPDATE tensors SET step = nullif(new_step, -1),"
                    " execution_seq = nullif(new_call, -1)"
                    " FROM unnest(%(seqs)b::int[], %(steps)b::int[], %(calls)b::int[])"
                    f" AS given (at_seq, new_step, new_call) WHERE seq = at_seq AND {scope}",
                    parameters | {name: each[differs].tolist() for name, each in changes.items()},
                )
    return tail_counts, has_moved


def _stored_ports(
    steps: TraceSteps, connection: Connection, run_id: int, set_id: int
) -> list[tuple[int, int, int, int]]:
    """Each traced output's id, its port in `steps`, and its traces: in all, and in the tail."""
    stored = connection.execute(
        "SELECT output_id, graph_id, op_name, slot, tensor_count, tail_count"
        " FROM outputs AS o JOIN ops USING (run_id, op_id)"
        " WHERE run_id = %s AND set_id = %s AND o.kind = 'graph'",
        [run_id, set_id],
    )
    return [
        (output_id, steps.port(graph_id, op_name, slot), total, in_tail)
        for output_id, graph_id, op_name, slot, total, in_tail in stored
    ]


def _save_basis(steps: TraceSteps, connection: Connection, run_id: int, set_id: int) -> None:
    connection.execute(
        "UPDATE file_sets SET trace_step_basis = %s WHERE run_id = %s AND set_id = %s",
        [steps.basis(), run_id, set_id],
    )
