"""Decodes Execution records in bulk.

An eager program runs the same few kinds of execution over and over, each time with another time,
other tensor ids and other summaries. Those are read as columns, for a whole block at once. Protobuf
parses only the first record of each kind, those whose tensors are more than summaries, and any
block that is not written the way that TensorFlow writes it.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from archive.formats.dumps.summaries import VECTOR_LAYOUTS, Floats, TensorCollector
from archive.formats.protobuf.message_columns import MessageColumns, UnusualEncodingError
from archive.formats.protobuf.messages import DebugEvent, TensorProto
from archive.formats.tensors.dtypes import FLOAT64
from archive.formats.tfrecord.payloads import Ints, Lists, Payloads

# Larger records are mostly values, which columns would only copy.
_MAX_MEAN_RECORD_BYTES = 16 << 10
# Of the stacks by which kinds are recognised. Past this, each kind is parsed once more.
_MAX_KEPT_BYTES = 16 << 20


def _before_vector(length: int) -> bytes:
    """The bytes of a summary's TensorProto, up to its numbers."""
    shape = {"dim": [{"size": length}]}
    proto = TensorProto(dtype=FLOAT64, tensor_shape=shape, tensor_content=bytes(8 * length))
    return bytes(proto.SerializeToString()[: -8 * length])


_BEFORE_VECTOR = {mode: _before_vector(len(layout)) for mode, layout in VECTOR_LAYOUTS.items()}

# The bytes before the tensor ids and after the tensors, the mode, and the number of tensors.
_Key = tuple[bytes, bytes, int, int]


class NewKind(NamedTuple):
    """The first record of its kind. The others differ only in times, ids and tensors."""

    record: int
    execution: Any


@dataclass(frozen=True, slots=True)
class Executions:
    """A column has an entry for each record that is an execution. `record` says which those are."""

    record: Ints
    kind: Ints
    wall_time: Floats
    event_step: Ints
    num_outputs: Ints
    mode: Ints
    input_tensor_ids: Lists
    output_tensor_ids: Lists
    output_device_numbers: Lists


@dataclass(frozen=True, slots=True)
class ExecutionBlock:
    """In `tensors`, executions stand for records, and sites number the kinds' tensors in turn."""

    executions: Executions
    new_kinds: list[NewKind]
    tensors: TensorCollector


class ExecutionDecoder:
    """Decodes the blocks of one file, and numbers its kinds from 0 as they appear."""

    def __init__(self, max_value_bytes: int, *, use_columns: bool = True) -> None:
        self._max_value_bytes = max_value_bytes
        self._use_columns = use_columns
        self._kinds: dict[tuple[Any, ...], int] = {}
        self._kinds_by_bytes: dict[_Key, int] = {}
        self._kept_bytes = 0
        self._new_kinds: list[NewKind] = []
        # For each kind, and for the next.
        self._first_sites = [0]

    def decode(self, payloads: Payloads) -> ExecutionBlock:
        self._new_kinds = []
        is_small = payloads.ends[-1] - payloads.starts[0] <= len(payloads) * _MAX_MEAN_RECORD_BYTES
        if self._use_columns and is_small:
            with suppress(UnusualEncodingError, DecodeError):
                return self._read_columns(payloads)
        return self._parse_each(payloads)

    def _read_columns(self, payloads: Payloads) -> ExecutionBlock:
        """Reads by the field numbers of protos/debug_event.proto."""
        events = MessageColumns.within(payloads)
        wall_times = np.zeros(len(events))
        timed, bits = events.present_words(1)
        wall_times[timed] = bits.view(np.float64)
        event_steps = events.numbers(2)
        fields = events.message(9)
        events.finish()
        if len(fields) < len(events):
            raise UnusualEncodingError
        start = fields.cursors()
        fields.skip(1)
        num_outputs = fields.numbers(2)
        fields.skip(3)
        heads = fields.read_since(start)
        inputs, outputs = fields.packed_numbers(4), fields.packed_numbers(5)
        modes = fields.numbers(6)
        owners, protos = fields.repeated_strings(7)
        start = fields.cursors()
        fields.skip(8)
        devices = fields.packed_numbers(9)
        tails = fields.read_since(start)
        fields.finish()

        counts = np.bincount(owners, minlength=len(fields))
        keys = zip(heads, tails, modes.tolist(), counts.tolist(), strict=True)
        kinds = self._recognise(list(keys), payloads)
        first_sites = np.fromiter(map(self._first_sites.__getitem__, kinds), np.int64, len(kinds))
        sites = Lists.ranges(first_sites, counts).values
        tensors = TensorCollector(self._max_value_bytes)
        for record in _add_summaries(tensors, protos, owners, sites, modes[owners]):
            execution = DebugEvent.FromString(payloads[record]).execution
            self._add_tensors(tensors, record, kinds[record], execution)
        executions = Executions(
            *(np.arange(len(kinds)), np.array(kinds), wall_times, event_steps),
            *(_as_int32(num_outputs), _as_int32(modes), inputs, outputs),
            Lists(devices.lengths, _as_int32(devices.values)),
        )
        return ExecutionBlock(executions, self._new_kinds, tensors)

    def _recognise(self, keys: list[_Key], payloads: Payloads) -> list[int]:
        """Gives each record's kind. Protobuf checks the bytes of a key when it is first met."""
        if self._kept_bytes > _MAX_KEPT_BYTES:
            self._kinds_by_bytes, self._kept_bytes = {}, 0
        known = self._kinds_by_bytes
        kinds: list[Any] = list(map(known.get, keys))
        if None in kinds:
            for record, key in enumerate(keys):
                if key not in known:
                    execution = DebugEvent.FromString(payloads[record]).execution
                    known[key] = self._kind_of(record, execution)
                    self._kept_bytes += len(key[0]) + len(key[1])
                kinds[record] = known[key]
        return kinds

    def _parse_each(self, payloads: Payloads) -> ExecutionBlock:
        tensors = TensorCollector(self._max_value_bytes)
        numbers: list[tuple[int, ...]] = []
        wall_times, inputs, outputs, devices = [], [], [], []
        for record, payload in enumerate(payloads):
            try:
                event = DebugEvent.FromString(payload)
            except DecodeError:
                continue
            if event.HasField("execution"):
                execution = event.execution
                kind, mode = self._kind_of(record, execution), execution.tensor_debug_mode
                self._add_tensors(tensors, len(numbers), kind, execution)
                numbers.append((record, kind, event.step, execution.num_outputs, mode))
                wall_times.append(event.wall_time)
                inputs.append(execution.input_tensor_ids[:])
                outputs.append(execution.output_tensor_ids[:])
                devices.append(execution.output_tensor_device_ids[:])
        records, kinds, steps, num_outputs, modes = np.array(numbers, np.int64).reshape(-1, 5).T
        executions = Executions(
            *(records, kinds, np.array(wall_times), steps, num_outputs, modes),
            *map(Lists.of, (inputs, outputs, devices)),
        )
        return ExecutionBlock(executions, self._new_kinds, tensors)

    def _kind_of(self, record: int, execution: Any) -> int:
        count = len(execution.tensor_protos)
        key = (
            *(execution.op_type, execution.graph_id, execution.num_outputs),
            hashlib.sha256(execution.code_location.SerializeToString()).digest(),
            *(execution.tensor_debug_mode, count, *execution.output_tensor_device_ids[:]),
        )
        if key not in self._kinds:
            self._kinds[key] = len(self._kinds)
            self._first_sites.append(self._first_sites[-1] + count)
            self._new_kinds.append(NewKind(record, execution))
        return self._kinds[key]

    def _add_tensors(self, tensors: TensorCollector, index: int, kind: int, execution: Any) -> None:
        # A slice is a list, and spares the exception that ends iteration over a repeated field.
        for site, proto in enumerate(execution.tensor_protos[:], self._first_sites[kind]):
            tensors.add(index, site, execution.tensor_debug_mode, proto)


def _add_summaries(
    tensors: TensorCollector, protos: Payloads, records: Ints, sites: Ints, modes: Ints
) -> list[int]:
    """Adds the tensors of the records that have only summaries and blanks. Returns the others."""
    lengths = protos.ends - protos.starts
    is_blank, is_vector = lengths == 0, np.zeros(len(protos), np.bool_)
    present = _BEFORE_VECTOR.keys() & set(np.unique(modes).tolist())
    for mode in present:
        before = _BEFORE_VECTOR[mode]
        rows = (modes == mode) & (lengths == len(before) + 8 * len(VECTOR_LAYOUTS[mode]))
        is_vector[rows] = protos.gather(protos.starts[rows], len(before)) == np.void(before)
    others = np.unique(records[~(is_blank | is_vector)])
    is_wanted = ~np.isin(records, others)
    if (rows := is_wanted & is_blank).any():
        tensors.add_blanks(records[rows], sites[rows])
    for mode in present:
        if (rows := is_wanted & is_vector & (modes == mode)).any():
            length = len(VECTOR_LAYOUTS[mode])
            vectors = protos.gather(protos.ends[rows] - 8 * length, 8 * length).view("<f8")
            tensors.add_vectors(records[rows], sites[rows], mode, vectors.reshape(-1, length))
    return [int(record) for record in others.tolist()]


def _as_int32(numbers: Ints) -> Ints:
    """Drops the upper bits, as protobuf does for such a field."""
    return numbers.astype(np.int32).astype(np.int64)
