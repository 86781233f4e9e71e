"""What must hold for any bytes. Each target raises if it does not."""

import io
import math
import struct
from contextlib import suppress
from dataclasses import fields

from google.protobuf.message import DecodeError

from archive.formats.captures.gaps import find_gaps
from archive.formats.captures.hlo import Program, Programs
from archive.formats.captures.memory import memory_by_step
from archive.formats.captures.op_names import compiled_op
from archive.formats.captures.planes import capture_span, read_xspace
from archive.formats.captures.reading import read_capture
from archive.formats.captures.steps import divide_into_steps
from archive.formats.detection import FileFormat, detect
from archive.formats.dumps.executions import ExecutionDecoder
from archive.formats.errors import FormatError
from archive.formats.event_files.events import EventDecoder, looks_like_debug_metadata
from archive.formats.event_files.params import Source, read_params
from archive.formats.event_files.summaries import SummaryDecoder
from archive.formats.limits import HEAD_BYTES
from archive.formats.protobuf.messages import RunMetadata, Summary, TensorProto
from archive.formats.run_metadata.bare import message_digest, parse_whole, read_run_metadata
from archive.formats.run_metadata.step_stats import read_traced_steps
from archive.formats.tensors.dtypes import Kind, describe_dtype
from archive.formats.tensors.values import decode_tensor, to_portable_array
from archive.formats.tfrecord import checksums, framing
from archive.formats.tfrecord.payloads import Lists, Payloads

# A fuzzer cannot guess checksums, so the parts between these marks are framed for it.
MARK = b"|"


def _checked(data: bytes) -> bytes:
    return data + struct.pack("<I", checksums.masked_crc(data))


def _frame(payload: bytes) -> bytes:
    return _checked(struct.pack("<Q", len(payload))) + _checked(payload)


def _file_from(data: bytes) -> bytes:
    """A part's first byte chooses: an intact record, a damaged one, or loose bytes."""
    file = bytearray()
    for part in filter(None, data.split(MARK)):
        choice, content = part[0], part[1:]
        file += content if choice % 4 == 0 else _frame(content)
        if choice % 4 == 1:
            file[-1 - choice // 4 % len(_frame(content))] ^= 0x55
    return bytes(file)


def _intact_records(file: bytes, start: int, size: int, block: int) -> tuple[list[int], int]:
    offsets = []
    for piece in framing.read_records(io.BytesIO(file), start, size, block):
        if isinstance(piece, framing.Damage):
            assert piece.start == start
            if piece.end is None:
                break
        else:
            for offset, payload in zip(piece.offsets.tolist(), piece.payloads, strict=True):
                assert offset == start
                assert file.startswith(_frame(payload), offset)
                offsets.append(offset)
                start += len(payload) + framing.FRAME_BYTES
            assert piece.end == start
        assert piece.end is not None
        assert start <= piece.end <= size
        start = piece.end
    return offsets, start


def framing_target(data: bytes) -> None:
    """Records are as written, no byte goes unaccounted for, and reading in two goes loses none."""
    file = _file_from(data)
    at_once, _ = _intact_records(file, 0, len(file), framing.BLOCK_BYTES)
    early, resume = _intact_records(file, 0, sum(data) % (len(file) + 1), block=20)
    late, _ = _intact_records(file, resume, len(file), block=50)
    assert early + late == at_once


def readers_target(data: bytes) -> None:
    """Only FormatError escapes, and the readers take nothing that detection passes over."""
    found = detect(data[:HEAD_BYTES], len(data))
    with suppress(FormatError):
        if (message := read_run_metadata(io.BytesIO(data), len(data))) is not None:
            assert found is not None
            reread = parse_whole(RunMetadata, message.SerializeToString())
            assert message_digest(reread) == message_digest(message)
    if found is FileFormat.XSPACE:
        with suppress(FormatError):
            assert read_xspace(io.BytesIO(data), len(data)) is not None
    looks_like_debug_metadata(data)
    detect(_frame(data), len(data) + framing.FRAME_BYTES)
    with suppress(FormatError):
        for profile in EventDecoder({"trace": "graph_run_metadata"}).decode(data):
            read_traced_steps([profile.payload])
            parse_whole(RunMetadata, profile.payload)


def tensors_target(data: bytes) -> None:
    """Only FormatError escapes, and a tensor's canonical content decodes to the same value."""
    try:
        proto = TensorProto.FromString(data)
        value = decode_tensor(proto, max_value_bytes=1 << 16)
    except (DecodeError, FormatError):
        return
    if value.mean is not None:
        assert value.minimum is not None
        assert value.maximum is not None
        assert -math.inf < value.minimum <= value.mean <= value.maximum < math.inf
    if value.content is None or describe_dtype(value.dtype).kind is Kind.OPAQUE:
        return
    assert len(value.content) == value.byte_size
    packed = TensorProto(
        dtype=value.dtype, tensor_shape=proto.tensor_shape, tensor_content=value.content
    )
    assert decode_tensor(packed, max_value_bytes=1 << 16) == value
    with suppress(FormatError):
        assert to_portable_array(value.dtype, value.shape, value.content).shape == value.shape


def summaries_target(data: bytes) -> None:
    """Records are decoded in bulk as they are one by one. Each part is a record, many times."""
    payloads = Payloads.of(data.split(MARK) * 8)
    results = []
    for decoder in (SummaryDecoder(), SummaryDecoder(in_bulk=False)):
        found = decoder.decode(payloads)
        found.values["number"][~decoder.are_scalars(found.values["tag"])] = 0
        results.append(
            (decoder.tags, repr(found.values.tolist()), repr(sorted(found.rejected.items())))
        )
    assert results[0] == results[1]


def decoded_executions(decoder: ExecutionDecoder, payloads: list[bytes]) -> object:
    """All that the block says, in a form that can be compared."""
    block = decoder.decode(Payloads.of(payloads))
    columns = {}
    for field in fields(block.executions):
        column = getattr(block.executions, field.name)
        parts = (column.lengths, column.values) if isinstance(column, Lists) else (column,)
        columns[field.name] = [part.tobytes() for part in parts]
    tensors = sorted(
        repr({name: column[index].tolist() for name, column in group.columns().items()})
        for group in block.tensors.groups()
        for index in range(len(group.record))
    )
    kinds = [(record, first.SerializeToString()) for record, first in block.new_kinds]
    return columns, tensors, kinds, block.tensors.failures, set(block.tensors.values)


def executions_target(data: bytes) -> None:
    """Executions are read as columns as protobuf reads them. Each part is a record, twice over."""
    fast, plain = ExecutionDecoder(1000), ExecutionDecoder(1000, use_columns=False)
    for payloads in (data.split(MARK), data.split(MARK)[::-1]):
        assert decoded_executions(fast, payloads) == decoded_executions(plain, payloads)


def params_target(data: bytes) -> None:
    """Only FormatError escapes, and PostgreSQL can hold every name and value."""
    value = Summary.Value(
        tensor={"string_val": [data]}, metadata={"plugin_data": {"content": data}}
    )
    for source in Source:
        with suppress(FormatError):
            for param in read_params(source, value):
                assert b"\0" not in (param.name + param.value).encode()


def hlo_target(data: bytes) -> None:
    """Only FormatError escapes, and every instruction comes to an op that can be stored."""
    programs = Programs({"step(1)": data})
    try:
        program = Program(data)
    except FormatError:
        assert programs.find("step", 1) is None
        return
    for instruction in program:
        stats = {"hlo_op": instruction.name, "hlo_module": "step", "program_id": 1}
        op = compiled_op("kernel", stats, programs)
        assert op.name
        assert b"\0" not in f"{op.name} {op.type} {op.source and op.source.file}".encode()
        assert op.source is None or op.source.line > 0


def captures_target(data: bytes) -> None:
    """Only FormatError escapes, every op is in one step, and a step's parts add up."""
    try:
        space = read_xspace(io.BytesIO(data), len(data))
    except FormatError:
        return
    if space is None:
        return
    capture_span(space)
    capture = read_capture(space)
    find_gaps(capture)
    steps = divide_into_steps(capture)
    assert sum(len(step.ops) for step in steps) == len(capture.ops)
    for step, memory in zip(steps, memory_by_step(capture.host.events.plane, steps), strict=True):
        if step.split and step.window:
            parts = (step.split.input, step.split.compute, step.split.transfer, step.split.between)
            assert min(parts) >= 0
            assert sum(parts) == step.window.length
        for usage in memory.usage:
            held = sum(each.bytes for each in memory.held if each.allocator == usage.allocator)
            assert held == (usage.peak_bytes if usage.is_highest else 0)


TARGETS = {
    "framing": framing_target,
    "readers": readers_target,
    "tensors": tensors_target,
    "summaries": summaries_target,
    "executions": executions_target,
    "params": params_target,
    "hlo": hlo_target,
    "captures": captures_target,
}
