import gzip
import io
import json
import math
import struct

import pytest
from google.protobuf import json_format, text_format

from archive.formats.detection import FileFormat, detect
from archive.formats.errors import FormatError, UnfinishedError
from archive.formats.limits import HEAD_BYTES
from archive.formats.protobuf.messages import AttrValue, RunMetadata
from archive.formats.run_metadata.bare import message_digest, parse_whole, read_run_metadata
from tests.support.samples import expected, public, sample

DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"
NODE = {"node_name": "größe", "all_start_micros": 1 << 50, "timeline_label": 'a = Op("}") # DT_X'}
STEP = {"dev_stats": [{"device": DEVICE, "node_stats": [NODE], "thread_names": {2: "b", 1: "a"}}]}
(LOWEST_FLOAT32,) = struct.unpack("<f", b"\xff\xff\x7f\xff")
AWKWARD_FLOATS = [0.1, -0.0, -math.nan, math.inf, 1e-45, LOWEST_FLOAT32]
ATTRIBUTES = {"T": AttrValue(type=1), "value": AttrValue(tensor={"float_val": AWKWARD_FLOATS})}
GRAPH = {"node": [{"name": "mask", "op": "Const", "attr": ATTRIBUTES}]}
MESSAGE = RunMetadata(step_stats=STEP, partition_graphs=[GRAPH])


def as_text(message, **options):
    return text_format.MessageToString(message, as_utf8=True, **options)


FORMS = {
    "binary": lambda m: m.SerializeToString(),
    "text": lambda m: as_text(m).encode(),
    "text on one line": lambda m: as_text(m, as_one_line=True).encode(),
    "text with angle brackets": lambda m: as_text(m, pointy_brackets=True).encode(),
    "text under a comment": lambda m: f"# step {{ 3\n\n{as_text(m)}".encode(),
    "text with BOM and CRLF": lambda m: as_text(m).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 text": lambda m: as_text(m).encode("utf-16"),
    "UTF-16 text without BOM": lambda m: as_text(m).encode("utf-16-be"),
    "JSON": lambda m: json_format.MessageToJson(m).encode(),
    "JSON with field names": lambda m: json_format.MessageToJson(
        m, preserving_proto_field_name=True, sort_keys=True, indent=None
    ).encode(),
    "JSON with bare NaN": lambda m: json_format.MessageToJson(m).replace('"NaN"', "NaN").encode(),
    "UTF-16 JSON": lambda m: json_format.MessageToJson(m).encode("utf-16"),
    "JSON in a string": lambda m: json.dumps(json_format.MessageToJson(m)).encode(),
    "gzipped binary": lambda m: gzip.compress(m.SerializeToString()),
    "gzipped JSON": lambda m: gzip.compress(json_format.MessageToJson(m).encode()),
}


def read(data):
    return read_run_metadata(io.BytesIO(data), len(data))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "message",
    [
        MESSAGE,
        MESSAGE.step_stats,
        RunMetadata(step_stats={"dev_stats": [{"device": DEVICE}]}),
        RunMetadata(partition_graphs=[GRAPH]),
        RunMetadata(function_graphs=[{"pre_optimization_graph": GRAPH}]),
        RunMetadata(cost_graph={"node": [{"name": "a", "device": DEVICE}]}),
    ],
    ids=["whole", "bare StepStats", "idle device", "partitions", "functions", "costs"],
)
def test_every_form_gives_the_same_message(form, message):
    data = FORMS[form](message)
    assert detect(data[:HEAD_BYTES], len(data)) is FileFormat.RUN_METADATA
    assert message_digest(read(data)) == message_digest(message)


def test_digest_tells_one_microsecond_apart():
    later = RunMetadata.FromString(MESSAGE.SerializeToString())
    later.step_stats.dev_stats[0].node_stats[0].all_start_micros += 1
    assert message_digest(later) != message_digest(MESSAGE)


@pytest.mark.parametrize("name", ["rm_session", "tf24_rm_session"])
def test_tensorflows_three_forms_agree_with_its_own_reading(name):
    messages = [read(path.read_bytes()) for path in sample(name).glob("run_metadata.*")]
    assert len(messages) == 3
    assert len({message_digest(message) for message in messages}) == 1
    devices = expected(name)["run_metadata.json"]["devices"]
    assert {
        device.device: [
            len(device.node_stats),
            sum(n.all_end_rel_micros for n in device.node_stats),
        ]
        for device in messages[0].step_stats.dev_stats
    } == {device: answer["total"][:2] for device, answer in devices.items()}


def test_fields_from_a_newer_tensorflow_are_skipped():
    text = as_text(MESSAGE).replace("  dev_stats {", '  new { a: [1, 2] b: "c" }\n  dev_stats {')
    document = {"added": {"x": [1]}, **json_format.MessageToDict(MESSAGE)}
    document["stepStats"]["devStats"][0]["added"] = True
    newer = RunMetadata.FromString(MESSAGE.SerializeToString())
    for part in (newer, newer.partition_graphs[0].node[0].attr["T"]):
        part.MergeFromString(b"\xf8\x01\x05")
    for data in (
        f"added: 1\n{text}more {{}}".encode(),
        json.dumps(document).encode(),
        newer.SerializeToString(),
    ):
        assert message_digest(read(data)) == message_digest(MESSAGE)


@pytest.mark.parametrize("form", ["text", "JSON"])
def test_dtype_from_a_newer_tensorflow_is_read_as_invalid(form):
    message = read(FORMS[form](MESSAGE).replace(b"DT_FLOAT", b"DT_FLOAT3"))
    assert message.partition_graphs[0].node[0].attr["T"].type == 0
    assert message.step_stats == MESSAGE.step_stats


def test_json_text_that_we_declare_as_bytes_is_not_taken_for_base64():
    attributes = {"shape": {"shape": {"dim": [{"name": "batch"}]}}}
    document = {"partitionGraphs": [{"node": [{"name": "x", "op": "Arg", "attr": attributes}]}]}
    (node,) = read(json.dumps(document).encode()).partition_graphs[0].node
    assert node.attr["shape"].shape.dim[0].name == b"batch"


@pytest.mark.parametrize(
    "form", ["binary", "text", "text on one line", "JSON", "JSON in a string", "gzipped binary"]
)
def test_file_cut_anywhere_is_never_called_damaged(form):
    data = FORMS[form](MESSAGE)
    unfinished = 0
    for size in range(len(data.rstrip())):
        try:
            message = read_run_metadata(io.BytesIO(data), size)
        except UnfinishedError:
            unfinished += 1
        else:
            # A cut between two outermost fields leaves a message that is whole in itself.
            assert message in (None, RunMetadata(step_stats=STEP))
    assert unfinished > len(data) / 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (FORMS["binary"](MESSAGE).replace(b"mask", b"\xffask"), "binary RunMetadata is damaged"),
        (FORMS["binary"](MESSAGE) + bytes(9), "binary RunMetadata is damaged"),
        (FORMS["text"](MESSAGE).replace(b"micros: 1", b"micros: x"), r"text is damaged \(6:"),
        (FORMS["text"](MESSAGE).replace(b"mask", b"\xffask"), "not valid UTF-8"),
        (FORMS["text"](MESSAGE) * 2, "multiple"),
        (FORMS["JSON"](MESSAGE).replace(b'"op":', b'"op"'), "JSON is damaged .*line"),
        (FORMS["JSON"](MESSAGE).replace(b'"Const"', b"[]"), "not a valid RunMetadata"),
        (FORMS["JSON"](MESSAGE).replace(b'"op"', rb'"\ud800"'), "not a valid RunMetadata"),
        (FORMS["JSON"](MESSAGE) * 2, "Extra data"),
        (FORMS["gzipped JSON"](MESSAGE)[:-8] + bytes(8), "gzip data is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named_and_not_waited_for(data, cause):
    with pytest.raises(FormatError, match=cause) as raised:
        read(data)
    assert type(raised.value) is FormatError


def test_other_peoples_data_under_our_keys_is_no_empty_run():
    assert read(b'{"devStats": [{"device": "eth0", "received": 12}]}') is None
    assert read(b"step_stats { dev_stats { } }") is None


def test_carried_payload_cut_short_is_damaged_for_good():
    with pytest.raises(FormatError) as raised:
        parse_whole(RunMetadata, MESSAGE.SerializeToString()[:-3])
    assert type(raised.value) is FormatError


@pytest.mark.parametrize(
    ("folder", "rows"),
    [
        ("alexnet_gpu", 397),
        ("alexnet_gpu_step_stats", 397),
        ("old_gpu_names", 67),
        ("tiny_2017", 3),
    ],
)
def test_public_text_files_have_their_known_rows(folder, rows):
    (path,) = public(folder).iterdir()
    devices = read(path.read_bytes()).step_stats.dev_stats
    assert sum(len(device.node_stats) for device in devices) == rows


def test_public_json_in_a_string_is_read():
    data = (public("matmul_pinned") / "metadata_matmul_2.json").read_bytes()
    devices = json.loads(json.loads(data))["stepStats"]["devStats"]
    assert [len(device.node_stats) for device in read(data).step_stats.dev_stats] == [
        len(device["nodeStats"]) for device in devices
    ]
