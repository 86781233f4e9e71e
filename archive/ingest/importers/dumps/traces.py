"""Loads a .graph_execution_traces file."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from archive.analysis.marks import Marks
from archive.analysis.runs.tallies import tally_executions
from archive.analysis.tensors.steps.functions import find_functions
from archive.analysis.tensors.steps.rollups import UNKNOWN
from archive.analysis.tensors.steps.trace_steps import TraceSteps
from archive.db import ids
from archive.formats.dumps.summaries import TensorCollector, mode_name
from archive.formats.dumps.traces import NOT_A_TRACE, TraceBlock, TraceDecoder
from archive.formats.tfrecord.payloads import Payloads
from archive.ingest.importers.dumps.outputs import Outputs, OutputSite
from archive.ingest.importers.dumps.program import ProgramRows
from archive.ingest.importers.dumps.tensors import TensorWriter
from archive.ingest.writer import Batch, Chunk, FileKey, RunWriter

_Decoded = tuple[TraceBlock, TensorCollector]


class TraceLoader:
    """Loads traces. `assign_steps` must have run since the calls or the graphs last grew."""

    def __init__(self, writer: RunWriter, key: FileKey) -> None:
        assert key.set_id is not None
        self._scope = (writer.connection, writer.run_id, key.set_id)
        self._max_value_bytes = writer.options.max_value_bytes
        self._decoder = TraceDecoder()
        self._thread = ThreadPoolExecutor(1)
        self._ahead: tuple[Payloads, Future[_Decoded]] | None = None
        self._program = ProgramRows(writer, key)
        self._outputs = Outputs(*self._scope, "graph")
        self._tensors = TensorWriter(writer.connection, writer.run_id, self._outputs)
        marks = Marks(writer.connection, writer.run_id)
        tallies = tally_executions(marks)
        self._steps = TraceSteps(marks, key.set_id, tallies, find_functions(marks, tallies))
        for _, port, total, in_tail in self._steps.stored_ports():
            self._steps.recall(port, total - in_tail, in_tail)
        self._port_of_site = np.zeros(0, np.int64)

    def load(self, batch: Batch) -> Mapping[str, int]:
        with self._tensors.batch() as counts:
            for chunk in batch:
                self._store(batch, chunk, *self._decoded(chunk.payloads, batch.upcoming()))
        self._program.flush()
        self._steps.save_basis()
        return {**counts, "graph_traces": counts["tensors"]}

    def _decoded(self, payloads: Payloads, upcoming: Payloads | None) -> _Decoded:
        """Values are slow to hash and measure, so a thread does the next block's meanwhile.

        It goes on while a batch commits. If that block is then split, its work is lost.
        """
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[0] is payloads:
            block, collected = ahead[1].result()
        else:
            if ahead:
                ahead[1].result()
            block, collected = self._decode(payloads)
        if collected.values and upcoming:
            self._ahead = (upcoming, self._thread.submit(self._decode, upcoming))
        return block, collected

    def _decode(self, payloads: Payloads) -> _Decoded:
        collected = TensorCollector(self._max_value_bytes)
        block = self._decoder.decode(payloads, collected)
        collected.groups()
        return block, collected

    def _store(
        self, batch: Batch, chunk: Chunk, block: TraceBlock, collected: TensorCollector
    ) -> None:
        self._register_sites(int(block.site.max()) + 1)
        is_trace = block.site != NOT_A_TRACE
        steps, call_seqs = np.full((2, len(is_trace)), UNKNOWN)
        if self._steps.needs_earlier_calls(block.wall_time[is_trace]):
            self._tensors.pause()
            self._steps.read_earlier_calls()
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

    def _register_sites(self, count: int) -> None:
        """The decoder may know more than `count`, from records that are not stored yet."""
        ports = []
        for site in self._decoder.sites[len(self._port_of_site) : count]:
            op_id = ids.graph_op_id(site.graph_id, site.op_name)
            self._program.add_op(op_id, "graph", site.graph_id, site.op_name)
            device_id = self._program.add_device(site.device) if site.device else None
            mode = mode_name(site.mode)
            self._outputs.add_site(OutputSite(op_id, site.slot, site.slot, device_id, mode))
            ports.append(self._steps.port(site.graph_id, site.op_name, site.slot))
        if ports:
            self._port_of_site = np.append(self._port_of_site, ports)
