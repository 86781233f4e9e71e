import gzip
import io
import json
import os
import subprocess
import sys

import pytest

from archive.formats import limits
from archive.formats.captures.planes import read_xspace
from archive.formats.captures.reading import read_capture
from archive.formats.captures.steps import divide_into_steps
from archive.formats.errors import LimitError
from archive.formats.protobuf.wire import encode_varint
from archive.formats.run_metadata.bare import read_run_metadata
from tests.support.profiles import capture, marker
from tests.support.samples import sample

TEXT_START = b'step_stats { dev_stats { device: "/cpu:0" } }\n'

# The cap leaves room for the interpreter, and less than any limit on top of it.
UNDER_A_CAP = """
import os, resource, sys
from archive.formats.errors import LimitError
from archive.formats.protobuf.messages import TensorProto
from archive.formats.run_metadata.bare import read_run_metadata
from archive.formats.tensors.values import decode_tensor
from archive.formats.captures.planes import read_xspace

with open("/proc/self/statm") as usage:
    cap = int(usage.read().split()[0]) * resource.getpagesize() + (64 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))

def read(name, reader=read_run_metadata):
    with open(name, "rb") as stream:
        return reader(stream, os.path.getsize(name))

def constant(size, **value):
    proto = TensorProto(tensor_shape={"dim": [{"size": size}]}, **value)
    return decode_tensor(proto, max_value_bytes=1 << 20)

for expression in sys.argv[1:]:
    try:
        print(eval(expression))
    except LimitError as error:
        print(error)
"""


def write_sparse(path, start, size):
    path.write_bytes(start)
    os.truncate(path, size)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_oversized_input_is_refused_under_a_memory_cap(tmp_path):
    profile = (sample("rm_session") / "run_metadata.pb").read_bytes()
    capture = next(sample("profiler_fast").rglob("*.xplane.pb")).read_bytes()
    write_sparse(tmp_path / "binary", profile, limits.MAX_UNFRAMED_BYTES + 1)
    write_sparse(tmp_path / "capture", capture, limits.MAX_UNFRAMED_BYTES + 1)
    write_sparse(tmp_path / "text", TEXT_START, limits.MAX_TEXT_BYTES + 1)
    write_sparse(tmp_path / "large", profile, limits.MAX_UNFRAMED_BYTES)
    write_sparse(tmp_path / "checkpoint", b"weights", 8 * limits.MAX_UNFRAMED_BYTES)
    (tmp_path / "bomb").write_bytes(gzip.compress(TEXT_START) + gzip.compress(b" " * 2**20) * 9000)
    answers = {
        "read('binary')": "the file's size is past the limit of 1,024 MiB",
        "read('capture', read_xspace)": "the file's size is past the limit of 1,024 MiB",
        "read('text')": "the file's size is past the limit of 256 MiB",
        "read('bomb')": "the file's decompressed size is past the limit of 256 MiB",
        "read('large')": "the file needs more memory than this process may use",
        "read('checkpoint')": "None",
        "constant(2**40, dtype=1, float_val=[0, -1]).negative_count": str(2**40 - 1),
        "constant(2**40, dtype=7, string_val=[b'abc']).byte_size": str(2**42),
        "constant(2**40 + 1, dtype=1)": (
            "the tensor's shape is past the limit of 1,099,511,627,776 elements"
        ),
    }
    result = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *answers],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.stdout.splitlines() == list(answers.values()), result.stderr


def nested_binary(depth):
    def field(key, value):
        return key + encode_varint(len(value)) + value

    full_type = b""
    for _ in range(depth):
        full_type = field(b"\x12", full_type)
    node = field(b"\x0a", b"a") + field(b"\x12", b"Op") + field(b"\x3a", full_type)
    return field(b"\x1a", field(b"\x0a", node))


def nested_text(depth):
    node = 'name: "a" op: "Op" experimental_type {' + "args {" * depth + "}" * depth + "}"
    return f"partition_graphs {{ node {{ {node} }} }}".encode()


def nested_json(depth):
    node = {"name": "a", "op": "Op", "experimentalType": "TYPE"}
    full_type = '{"args": [' * depth + "{}" + "]}" * depth
    return json.dumps({"partitionGraphs": [{"node": [node]}]}).replace('"TYPE"', full_type).encode()


@pytest.mark.parametrize("nested", [nested_binary, nested_text, nested_json])
def test_every_form_has_the_same_limit_on_nesting(nested):
    def read(depth):
        return read_run_metadata(io.BytesIO(nested(depth)), len(nested(depth)))

    assert read(limits.MAX_NESTING - 10).partition_graphs
    for depth in (limits.MAX_NESTING + 10, 5000):
        with pytest.raises(LimitError, match="nested past the limit of 100"):
            read(depth)


@pytest.mark.parametrize(
    ("limit", "what"), [("EVENTS", "events"), ("LINES", "threads and streams"), ("STEPS", "steps")]
)
def test_a_capture_past_a_limit_is_refused(monkeypatch, limit, what):
    lines = {f"thread {number}": [marker(number, 9 * number, 8)] for number in range(3)}
    data = capture({"/host:CPU": lines}).SerializeToString()

    def steps_within(most):
        monkeypatch.setattr(limits, f"MAX_CAPTURE_{limit}", most)
        return divide_into_steps(read_capture(read_xspace(io.BytesIO(data), len(data))))

    assert len(steps_within(3)) == 3
    with pytest.raises(LimitError, match=f"the number of {what} is past the limit of 2"):
        steps_within(2)
