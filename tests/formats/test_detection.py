import gzip
import io
import json
import random
import tarfile
import zipfile

import numpy as np
import pytest
from google.protobuf import json_format, text_format

from archive.formats.captures.planes import read_xspace
from archive.formats.detection import FileFormat, detect
from archive.formats.endings import EndingFile
from archive.formats.errors import UnfinishedError
from archive.formats.limits import HEAD_BYTES
from archive.formats.protobuf.messages import RunMetadata, TensorProto
from archive.formats.protobuf.wire import encode_varint
from archive.formats.run_metadata.bare import read_run_metadata
from tests.support.dumps import framed, payloads_of
from tests.support.samples import SAMPLES, sample

EVENT_PATH = next(sample("rm_fast").glob("events.*"))
EVENTS = EVENT_PATH.read_bytes()
CAPTURE = next(sample("profiler_fast").rglob("*.xplane.pb")).read_bytes()
PROFILE = (sample("rm_session") / "run_metadata.pb").read_bytes()
GRAPH = RunMetadata.FromString(PROFILE).partition_graphs[0]


def format_of(data):
    return detect(data[:HEAD_BYTES], len(data))


def field(number, *parts):
    value = b"".join(parts)
    return encode_varint(number << 3 | 2) + encode_varint(len(value)) + value


def written_by(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(EVENT_PATH, "e")


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("e", EVENTS)


META_GRAPH = field(1, field(4, b"serve"), field(5, b"2.4.0")) + field(2, GRAPH.SerializeToString())
EXAMPLE = field(1, field(1, field(1, b"image/raw"), field(2, field(1, field(1, b"pixels")))))
NEIGHBOURS = {
    "empty": b"",
    "zeros": bytes(100_000),
    "noise": random.Random(0).randbytes(100_000),
    "checkpoint state": b'model_checkpoint_path: "ckpt-1"\n',
    "checkpoint data": np.linspace(-1, 1, 9000, dtype=np.float32).tobytes(),
    "GraphDef": GRAPH.SerializeToString(),
    "GraphDef text": text_format.MessageToBytes(GRAPH),
    "GraphDef JSON": json_format.MessageToJson(GRAPH).encode(),
    "MetaGraphDef": META_GRAPH,
    "SavedModel": b"\x08\x01" + field(2, META_GRAPH),
    "device list": field(1, field(1, b"/device:CPU:0"), field(2, b"CPU")),
    "tensor": TensorProto(dtype=1, float_val=[1]).SerializeToString(),
    "Example": EXAMPLE,
    "data set": framed(EXAMPLE) * 9,
    "data set of large records": framed(EXAMPLE * 2000),
    "gzipped data set": gzip.compress(framed(EXAMPLE) * 9),
    "image": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(99),
    "npy": written_by(lambda file: np.save(file, np.arange(9))),
    "tar": written_by(write_tar),
    "tar.gz": gzip.compress(written_by(write_tar)),
    "zip": written_by(write_zip),
    "CSV": b'"step_stats","dev_stats"\n1,2\n',
    "Chrome trace": json.dumps({"traceEvents": [{"name": "step_stats", "ph": "X"}] * 999}).encode(),
    "empty JSON": b"{}",
    "JSON with one of our keys": b'{"step_stats": {"mean": 0.3}}',
    "JSON that quotes a profile": b'{"report": {"stepStats": {"devStats": []}}}',
    "log": b'12:00:01 INFO profile is\nstep_stats { dev_stats { device: "/cpu:0" } }\n',
    "log that names the version": b'The event file says: "brain.Event:2"\n',
    "source code": b"step_stats = {'dev_stats': []}\n",
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_neighbour_is_passed_over_from_its_head(name):
    data = NEIGHBOURS[name]
    assert format_of(data) is None
    for read in (read_run_metadata, read_xspace):
        stream = io.BytesIO(data)
        assert read(stream, len(data)) is None
        assert stream.tell() <= HEAD_BYTES


def test_every_sample_file_is_recognised_without_its_name():
    def named_format(name):
        if name.startswith("events.out."):
            return FileFormat.EVENTS
        if name.endswith(".xplane.pb"):
            return FileFormat.XSPACE
        return FileFormat.RUN_METADATA if "run_metadata." in name else None

    paths = [path for folder in SAMPLES.values() for path in folder.rglob("*") if path.is_file()]
    found = {path: format_of(path.read_bytes()) for path in paths}
    assert found == {path: named_format(path.name) for path in paths}
    assert set(found.values()) == {None, *FileFormat} - {FileFormat.ENDING}


def test_an_ending_is_recognised_and_other_json_is_not():
    assert format_of(EndingFile("id", 1.0).encode()) is FileFormat.ENDING
    assert format_of(b'{"format": "other", "outcome": "crashed"}') is None


def test_event_file_survives_damage_to_any_byte_of_its_first_record():
    for position in range(len(framed(payloads_of(EVENT_PATH)[0]))):
        damaged = bytearray(EVENTS)
        damaged[position] ^= 0x55
        assert format_of(bytes(damaged)) is FileFormat.EVENTS, position


def test_event_file_whose_first_block_is_zeros_is_recognised():
    assert format_of(bytes(4096) + EVENTS[4096:]) is FileFormat.EVENTS


def test_event_file_may_begin_with_any_record():
    for payload in payloads_of(EVENT_PATH):
        assert format_of(framed(payload)) is FileFormat.EVENTS


def test_no_record_of_a_dump_passes_for_an_event():
    for path in sample("mode_full_tensor").glob("tfdbg_events.*"):
        assert {format_of(framed(payload)) for payload in payloads_of(path)} == {None}


@pytest.mark.parametrize("save", [bytes, gzip.compress])
def test_profiler_capture_is_read_and_a_cut_one_waits(save):
    data = save(CAPTURE)
    capture = read_xspace(io.BytesIO(data), len(data))
    assert b"/host:CPU" in [plane.name for plane in capture.planes]
    with pytest.raises(UnfinishedError):
        read_xspace(io.BytesIO(data), len(data) // 2)
