from io import BytesIO

import pytest

from archive.formats.captures import event_columns
from archive.formats.captures.planes import read_planes, read_xspace
from archive.formats.errors import FormatError
from archive.formats.protobuf.messages import XSpace, XSpaceOutline
from archive.formats.run_metadata.bare import message_digest
from archive.formats.run_metadata.step_stats import UNKNOWN
from tests.support.profiles import capture
from tests.support.samples import sample


def read(space):
    data = space if isinstance(space, bytes) else space.SerializeToString()
    return read_xspace(BytesIO(data), len(data))


def with_event(serialised):
    space = read(capture({"/host:CPU": {"python": [("a:Neg", 0, 1)]}}))
    space.planes[0].lines[0].events.append(serialised)
    return space.SerializeToString()


def test_columns_equal_what_protobuf_parses(monkeypatch):
    monkeypatch.setattr(event_columns, "_EVENTS_AT_ONCE", 50)
    data = next(sample("profiler_fast").rglob("*.xplane.pb")).read_bytes()
    parsed = XSpace.FromString(data)
    [(recorded, plane)] = [
        pair
        for pair in zip(parsed.planes, read_planes(read(data)), strict=True)
        if pair[1].name == "/host:CPU"
    ]
    events = [event for line in recorded.lines for event in line.events]
    assert len(events) > 100
    assert plane.events.names == [
        recorded.event_metadata[event.metadata_id].name.decode() for event in events
    ]
    assert plane.events.spans.length.tolist() == [event.duration_ps // 1000 for event in events]
    assert sorted(set(plane.events.numbers("step_num").tolist())) == [UNKNOWN, *range(12)]
    # Archives know a capture by this digest.
    assert message_digest(read(data)) == message_digest(parsed)


def test_every_kind_of_stat_is_decoded():
    space = capture({"/host:CPU": {"python": [("e", n, 1, {"x": "named"}) for n in range(8)]}})
    stats = [event.stats[0] for event in space.planes[0].lines[0].events]
    stats[0].double_value, stats[1].uint64_value, stats[2].int64_value = -0.5, 2**64 - 1, -7
    stats[3].str_value, stats[4].bytes_value, stats[5].int64_value = b"12", b"\xff", 0
    stats[6].ClearField("ref_value")
    [plane] = read_planes(read(space))
    codes, sorts = plane.events.distinct("x", "absent")
    values = [sorts[code].stats.get("x") for code in codes]
    assert values == [-0.5, 2**64 - 1, -7, "12", b"\xff", 0, None, "named"]
    assert plane.events.numbers("x")[2:].tolist() == [-7, 12, UNKNOWN, 0, UNKNOWN, UNKNOWN]


def test_fields_out_of_order_and_unknown_ones_are_read_and_hashed_as_protobuf_would():
    data = with_event(b"\x18\xd0\x0f" + b"\x78\x01" + b"\x10\xe8\x07" + b"\x08\x00")
    [plane] = read_planes(XSpaceOutline.FromString(read(data).SerializeToString()))
    assert (plane.events.spans.length[1], plane.events.start[1] - plane.events.start[0]) == (2, 1)
    assert message_digest(read(data)) == message_digest(XSpace.FromString(data))


def test_a_damaged_event_is_reported_as_damage():
    with pytest.raises(FormatError, match="damaged"):
        read(with_event(b"\x22\x05\x08"))
