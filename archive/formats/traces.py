"""Decodes GraphExecutionTrace records in bulk.

An op writes the same bytes on every step, but for the time and the summary vector. So the first
record of each op is parsed with protobuf and becomes a template, and the later ones are
recognised by a dictionary look-up of the bytes that repeat. A record that matches no template,
or that cannot be one, takes the protobuf path.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from archive.formats.messages import DebugEvent
from archive.formats.summaries import VECTOR_LAYOUTS, Floats, Ints, Mode, TensorCollector
from archive.formats.text import storable

NOT_A_TRACE = -1

_WALL_TIME_TAG = b"\x09"
_WALL_TIME_END = 9
_FLOAT64 = 2

# A file has a layout for each mode and length of device name. Each costs a pass over the records.
_MAX_LAYOUTS = 16


class TraceSite(NamedTuple):
    """The op output that a trace is of."""

    graph_id: str
    op_name: str
    slot: int
    device: str
    mode: int


class _Layout(NamedTuple):
    """Where the vector lies, counted from the record's end."""

    mode: int
    vector_bytes: int
    bytes_after: int

    def keys(self, payloads: Sequence[bytes]) -> list[bytes]:
        """The bytes of each record that are neither the time nor the vector."""
        start, stop = -(self.vector_bytes + self.bytes_after), -self.bytes_after
        return [each[:1] + each[_WALL_TIME_END:start] + each[stop:] for each in payloads]


@dataclass(frozen=True, slots=True)
class TraceBlock:
    """One entry for each record. `site` indexes TraceDecoder.sites, or is NOT_A_TRACE."""

    site: Ints
    wall_time: Floats
    event_step: Ints


class TraceDecoder:
    def __init__(self, *, use_templates: bool = True) -> None:
        self.sites: list[TraceSite] = []
        self._site_numbers: dict[tuple[Any, ...], int] = {}
        self._templates: dict[_Layout, dict[bytes, int]] = {}
        self._use_templates = use_templates

    def decode(self, payloads: Sequence[bytes], tensors: TensorCollector) -> TraceBlock:
        count = len(payloads)
        block = TraceBlock(np.full(count, NOT_A_TRACE), np.zeros(count), np.zeros(count, np.int64))
        pending = np.arange(count)
        for layout, templates in self._templates.items():
            if not payloads:
                break
            known = templates.get
            sites = np.array([known(key, NOT_A_TRACE) for key in layout.keys(payloads)])
            is_match = sites != NOT_A_TRACE
            if is_match.all():
                matched, payloads = payloads, []
            else:
                matched = list(compress(payloads, is_match))
                payloads = list(compress(payloads, ~is_match))
            if matched:
                _read_matched(matched, pending[is_match], sites[is_match], layout, block, tensors)
            pending = pending[~is_match]
        for record, payload in zip(pending.tolist(), payloads, strict=True):
            self._parse(record, payload, block, tensors)
        return block

    def _parse(self, record: int, data: bytes, block: TraceBlock, tensors: TensorCollector) -> None:
        try:
            event = DebugEvent.FromString(data)
        except DecodeError:
            return
        if not event.HasField("graph_execution_trace"):
            return
        trace = event.graph_execution_trace
        site = self._site_of(trace)
        block.site[record] = site
        block.wall_time[record] = event.wall_time
        block.event_step[record] = event.step
        tensors.add(record, site, trace.tensor_debug_mode, trace.tensor_proto)
        layout = _layout_of(data, event) if self._use_templates else None
        if layout and (layout in self._templates or len(self._templates) < _MAX_LAYOUTS):
            self._templates.setdefault(layout, {})[layout.keys([data])[0]] = site

    def _site_of(self, trace: Any) -> int:
        graph_id, op_name, slot, device, mode = recorded = (
            trace.tfdbg_context_id,
            trace.op_name,
            trace.output_slot,
            trace.device_name,
            trace.tensor_debug_mode,
        )
        number = self._site_numbers.setdefault(recorded, len(self.sites))
        if number == len(self.sites):
            site = TraceSite(storable(graph_id), storable(op_name), slot, storable(device), mode)
            self.sites.append(site)
        return number


def _layout_of(payload: bytes, event: Any) -> _Layout | None:
    """The record's layout, if it is written the way that TensorFlow writes it."""
    trace = event.graph_execution_trace
    mode = trace.tensor_debug_mode
    if mode == Mode.NO_TENSOR:
        vector_bytes = 0
    elif mode in VECTOR_LAYOUTS and trace.tensor_proto.dtype == _FLOAT64:
        vector_bytes = 8 * len(VECTOR_LAYOUTS[mode])
    else:
        return None
    if event.step or not payload.startswith(_WALL_TIME_TAG) or not 0 < len(trace.device_name) < 128:
        return None
    layout = _Layout(mode, vector_bytes, bytes_after=2 + len(trace.device_name))
    # The proof: write other bytes into both holes, and see that those fields alone take them.
    stop = len(payload) - layout.bytes_after
    start = stop - vector_bytes
    if start < _WALL_TIME_END:
        return None
    time = bytes(byte ^ 0x01 for byte in payload[1:_WALL_TIME_END])
    vector = bytes(byte ^ 0xFF for byte in payload[start:stop])
    expected = DebugEvent.FromString(payload)
    expected.wall_time = np.frombuffer(time, "<f8")[0]
    expected.graph_execution_trace.tensor_proto.tensor_content = vector
    probe = b"".join((_WALL_TIME_TAG, time, payload[_WALL_TIME_END:start], vector, payload[stop:]))
    is_canonical = expected.SerializeToString() == probe
    return layout if is_canonical else None


def _read_matched(
    payloads: Sequence[bytes],
    records: Ints,
    sites: Ints,
    layout: _Layout,
    block: TraceBlock,
    tensors: TensorCollector,
) -> None:
    joined = b"".join(payloads)
    lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
    ends = np.cumsum(lengths)
    block.site[records] = sites
    block.wall_time[records] = _floats_at(joined, ends - lengths + 1, 1)[:, 0]
    if layout.vector_bytes:
        starts = ends - layout.bytes_after - layout.vector_bytes
        vectors = _floats_at(joined, starts, layout.vector_bytes // 8)
        tensors.add_vectors(records, sites, layout.mode, vectors)
    else:
        tensors.add_blanks(records, sites)


def _floats_at(data: bytes, offsets: Ints, width: int) -> Floats:
    windows = np.ndarray((len(data) - 8 * width + 1,), f"V{8 * width}", data, strides=(1,))
    return windows[offsets].view("<f8").reshape(-1, width)
