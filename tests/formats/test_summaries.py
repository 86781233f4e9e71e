"""Scalars in every spelling, decoded in bulk as they are one by one."""

import math
import random
import struct

import ml_dtypes
import numpy as np
import pytest

from archive.formats import limits
from archive.formats.event_files.repeats import find_repeats
from archive.formats.event_files.summaries import SummaryDecoder
from archive.formats.protobuf.messages import Event
from archive.formats.tensors.dtypes import DTYPES, Kind
from archive.formats.tfrecord.payloads import Payloads
from fuzz.targets import summaries_target
from tests.support.event_logs import event, histogram, of_plugin, scalar, simple_scalar


def decoded(payloads, decoder=None):
    decoder = decoder or SummaryDecoder()
    found = decoder.decode(Payloads.of(payloads))
    return [(*decoder.tags[tag], step, number) for _, tag, step, _, number in found.values.tolist()]


def of_tensor(**tensor):
    return event(3, 1.0, of_plugin("x", "scalars", tensor))


REAL_DTYPES = {
    code: dtype
    for code, dtype in DTYPES.items()
    if code < 100
    and dtype.kind in (Kind.FLOAT, Kind.INTEGER, Kind.BOOL)
    and dtype.numpy is not None
}


@pytest.mark.parametrize("code", REAL_DTYPES, ids=lambda code: DTYPES[code].name)
def test_a_scalar_may_have_any_real_dtype(code):
    content = np.array(1, REAL_DTYPES[code].numpy).tobytes()
    assert decoded([of_tensor(dtype=code, tensor_content=content)]) == [("scalars", "x", 3, 1.0)]


@pytest.mark.parametrize(
    ("tensor", "number"),
    [
        ({"dtype": 1, "float_val": [0.5]}, 0.5),
        ({"dtype": 2, "double_val": [0.1]}, 0.1),
        ({"dtype": 9, "int64_val": [-(2**40)]}, -(2**40)),
        ({"dtype": 19, "half_val": [0x3E00]}, 1.5),
        ({"dtype": 14, "tensor_content": np.array(-3, ml_dtypes.bfloat16).tobytes()}, -3),
        ({"dtype": 1, "float_val": [7], "tensor_shape": {"dim": [{"size": 1}]}}, 7),
        ({"dtype": 1}, 0),
    ],
)
@pytest.mark.parametrize("repeats", [1, 20])
def test_a_scalar_may_be_in_a_list_of_values(tensor, number, repeats):
    assert decoded([of_tensor(**tensor)] * repeats) == [("scalars", "x", 3, number)] * repeats


@pytest.mark.parametrize("write", [scalar, simple_scalar])
def test_nan_and_infinity_are_data_and_steps_keep_every_bit(write):
    points = [(0, 0.0), (127, math.nan), (128, math.inf), (2**56 - 1, -math.inf), (2**63 - 1, 1.0)]
    points = [*points, (-1, -0.0)] * 10
    found = decoded([write("loss", step, value, 1.0) for step, value in points])
    assert repr([each[2:] for each in found]) == repr(points)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ({"tag": b"x", "image": b"\x08\x01"}, "images"),
        ({"tag": b"x", "audio": b""}, "audio"),
        ({"tag": b"x", "histo": b""}, "histograms"),
        ({"tag": b"x", "tensor": {"dtype": 1, "float_val": [1]}}, "tensors"),
        (of_plugin("x", "pr_curves", {"dtype": 1, "float_val": [1]}), "pr_curves"),
        (of_plugin("x", "scalars", {"dtype": 7, "string_val": [b"1"]}), "tensors"),
        (
            of_plugin("x", "scalars", {"dtype": 1, "tensor_shape": {"dim": [{"size": 2}]}}),
            "tensors",
        ),
    ],
)
def test_what_is_no_scalar_is_told_by_its_kind(value, kind):
    assert {each[0] for each in decoded([event(0, 1.0, value)] * 10)} == {kind}


def test_a_plugin_that_only_the_first_value_names_is_remembered_on_resuming():
    later = [
        event(n, 1.0, {"tag": b"x", "tensor": {"dtype": 1, "float_val": [n]}}) for n in range(9)
    ]
    earlier = SummaryDecoder()
    decoded([scalar("x", 0, 1, 1.0)], earlier)
    assert decoded(later, SummaryDecoder(earlier.tags)) == [
        ("scalars", "x", n, n) for n in range(9)
    ]


def test_the_usual_records_are_all_decoded_in_bulk():
    def merged(_name, step, value, time):
        return event(step, time, *({"tag": tag, "simple_value": value} for tag in (b"a", b"b")))

    def listed(name, step, value, time):
        return event(step, time, of_plugin(name, "scalars", {"dtype": 2, "double_val": [value]}))

    payloads = [
        write(name, step, step / 7, 1.0 + step)
        for step in range(0, 20_000, 1000)
        for name in ("loss", "gain", "accuracy")
        for write in (scalar, simple_scalar, merged, listed)
    ]
    found = [record for each in find_repeats(Payloads.of(payloads)) for record in each.records]
    assert sorted(found) == list(range(len(payloads)))


@pytest.mark.parametrize("seed", range(20))
def test_bulk_decoding_gives_what_protobuf_gives(seed):
    chance = random.Random(seed)

    def record():
        name, step = chance.choice(["a", "b", "cc"]), chance.choice([0, 5, 300, 2**40, -3])
        [value], time = struct.unpack("<f", chance.randbytes(4)), chance.choice([0, 1.5, 1e9])
        bare = {"tag": name.encode(), "tensor": {"dtype": 1, "tensor_content": chance.randbytes(4)}}
        payload = bytearray(
            chance.choice(
                [
                    scalar(name, step, value, time),
                    simple_scalar(name, step, value, time),
                    simple_scalar(name, step, value, time) + Event(step=9).SerializeToString(),
                    histogram(name, step, time),
                    event(step, time, bare),
                ]
            )
        )
        if chance.random() < 0.1:
            payload[chance.randrange(len(payload))] = chance.randrange(256)
        return bytes(payload)

    summaries_target(b"|".join(record() for _ in range(150)))


def test_records_past_a_limit_are_refused_and_the_others_read(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SUMMARY_TAGS", 2)
    names = ["a", "x" * (limits.MAX_NAME_LENGTH + 1), "b", "c", "a"]
    payloads = [*(simple_scalar(name, 1, 1, 1.0) for name in names), b"\xff"]
    found = SummaryDecoder().decode(Payloads.of(payloads))
    assert found.values["record"].tolist() == [0, 2, 4]
    assert {record: str(error) for record, error in found.rejected.items()} == {
        1: "a name is past the limit of 4,096 characters",
        3: "the file is past the limit of 2 tags",
        5: "the record is not an Event",
    }
