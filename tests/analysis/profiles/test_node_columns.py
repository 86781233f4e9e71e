"""Reading timing rows as columns gives what protobuf gives, field by field, for any bytes."""

import random

import pytest

from archive.formats.errors import FormatError
from archive.formats.protobuf import wire
from archive.formats.protobuf.messages import Event, NodeExecStats, message_class
from archive.formats.run_metadata import step_stats as reader
from archive.formats.run_metadata.step_stats import (
    UNKNOWN,
    parse_row,
    read_traced_steps,
    split_label,
)
from archive.ingest.importers.profiles.catalog import NodeCatalog
from archive.ingest.importers.run_metadata import read_profile
from tests.support.dumps import framed
from tests.support.profiles import CPU, GPU, row, source, step_stats

TIMES = {
    "start": "all_start",
    "duration": "all_end_rel",
    "compute_start": "op_start_rel",
    "compute_end": "op_end_rel",
    "scheduled": "scheduled",
}
CLOCK_FIELDS = [f"{name}_{unit}" for name in TIMES.values() for unit in ("micros", "nanos")]
NEWER_FIELD = b"\xf8\x07\x01"
LABEL_PARTS = ["[cpu 0.4MB 0.4MB] ", "[1.0MB] ", "[é] ", "[MB]", "[", "MB] ", "n = Op()", "\n\x01n"]


def random_node(rng):
    def number():
        return rng.choice([0, -1, rng.getrandbits(rng.randrange(1, 64))])

    def some(make):
        return [make() for _ in range(rng.choice([0, 1, 1, 3]))]

    def buffer():
        fixed = {"requested_bytes": rng.choice([0, 300]), "has_single_reference": number() > 0}
        return {**fixed, "allocation_id": number(), "ptr": number() % (1 << 64)}

    def entry():
        records = some(lambda: {"alloc_micros": number(), "alloc_bytes": rng.choice([0, 4])})
        readings = {"live_bytes": number(), "allocator_bytes_in_use": number()}
        return {"total_bytes": rng.choice([0, 4]), **readings, "allocation_records": records}

    def output():
        return {"tensor_description": rng.choice([{}, {"allocation_description": buffer()}])}

    return NodeExecStats(
        node_name=rng.choice(["", "n", "n" * 200, "n" * rng.choice([2, 2, 20_000])]),
        timeline_label="".join(some(lambda: rng.choice(LABEL_PARTS))),
        memory=some(entry),
        output=some(output),
        referenced_tensor=some(buffer),
        thread_id=rng.getrandbits(32),
        **{name: number() for name in CLOCK_FIELDS},
    )


def take_readings(node):
    """Reads field by field, and clears all that changes from step to step."""
    buffers = [
        output.tensor_description.allocation_description
        for output in node.output
        if output.tensor_description.HasField("allocation_description")
    ]
    fields = [(e, f) for e in node.memory for f in ("live_bytes", "allocator_bytes_in_use")]
    fields += [(r, "alloc_micros") for entry in node.memory for r in entry.allocation_records]
    for buffer in [*buffers, *node.referenced_tensor]:
        fields += [(buffer, name) for name in ("allocation_id", "has_single_reference", "ptr")]
    readings = [getattr(message, name) % (1 << 64) for message, name in fields]
    for message, name in fields + [(node, name) for name in (*CLOCK_FIELDS, "thread_id")]:
        message.ClearField(name)
    return readings


def time_of(node, name):
    time = getattr(node, f"{name}_nanos") or getattr(node, f"{name}_micros") * 1000
    is_known = UNKNOWN < time < 1 << 63 and (time or name != "scheduled")
    return time if is_known else UNKNOWN


def holding(rows):
    """A serialised RunMetadata with these very bytes as its rows."""
    half = len(rows) // 2
    lanes = [(CPU, rows[:half]), ("", []), (GPU, rows[half:])]
    stats = {"dev_stats": [{"device": name, "node_stats": own} for name, own in lanes]}
    return message_class("RunMetadataOutline")(step_stats=stats).SerializeToString()


def assert_agrees_with_protobuf(rows):
    """For nodes and for footprints, returns the number of distinct keys and the true number."""
    nodes = [NodeExecStats.FromString(each) for each in rows]
    columns = read_traced_steps([holding(rows)])[0].columns
    for column, name in TIMES.items():
        assert getattr(columns.times, column).tolist() == [time_of(node, name) for node in nodes]
    assert columns.thread_ids.tolist() == [node.thread_id for node in nodes]
    use, entries = columns.allocators, [entry for node in nodes for entry in node.memory]
    assert use.peak_bytes.tolist() == [entry.peak_bytes for entry in entries]
    assert use.record_bytes.tolist() == [
        r.alloc_bytes for e in entries for r in e.allocation_records
    ]
    readings = [take_readings(node) for node in nodes]
    assert columns.reading_counts.tolist() == [len(own) for own in readings]
    assert columns.readings.view("u8").tolist() == [value for own in readings for value in own]
    identities = []
    for node in nodes:
        sizes, label = split_label(node.timeline_label)
        identities.append((node.node_name, label, bool(node.timeline_label)))
        node.node_name, node.timeline_label = "", sizes
        node.DiscardUnknownFields()
    rests = [node.SerializeToString() for node in nodes]
    for keys, facts in ((columns.node_keys, identities), (columns.footprint_keys, rests)):
        assert len(set(zip(facts, keys, strict=True))) == len(set(keys))
    return [
        (len(set(columns.node_keys)), len(set(identities))),
        (len(set(columns.footprint_keys)), len(set(rests))),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_usual_rows_need_no_rewriting_and_share_keys(seed, monkeypatch):
    monkeypatch.delattr(reader, "_rewritten")
    rng = random.Random(seed)
    rows = [random_node(rng).SerializeToString() for _ in range(1000)]
    for keys, distinct in assert_agrees_with_protobuf(rows):
        assert keys == distinct < len(rows)


def backwards(data):
    """The fields by falling number. Those of one number keep their order."""
    fields = list(wire.read_fields(data, 0, len(data)))
    starts = [0, *(field.end for field in fields)]
    ordered = sorted(zip(fields, starts, strict=False), key=lambda pair: -pair[0].number)
    return b"".join(data[start : field.end] for field, start in ordered)


@pytest.mark.parametrize(
    "respell",
    [
        lambda data: data + NEWER_FIELD,
        backwards,
        lambda data: b"\x0a\x01x" + data if data.startswith(b"\x0a") else data,
    ],
    ids=["a newer field", "another order", "a field given twice"],
)
def test_another_encoding_gives_the_same_nodes(respell):
    rng = random.Random(0)
    rows = [random_node(rng).SerializeToString() for _ in range(200)]
    respelt = [respell(each) for each in rows]
    assert_agrees_with_protobuf(respelt)
    usual, unusual = (
        read_profile(holding(each), source(), NodeCatalog()).timings for each in (rows, respelt)
    )
    assert usual.summaries.tolist() == unusual.summaries.tolist()
    assert usual.sizes.ids.tolist() == unusual.sizes.ids.tolist()


def test_an_altered_row_is_read_as_protobuf_reads_it_or_refused_as_it_refuses():
    rng = random.Random(0)
    refused = 0
    for _ in range(400):
        node = random_node(rng)
        node.node_name = "n"
        sound = node.SerializeToString()
        altered = bytearray(sound)
        altered[rng.randrange(len(sound))] = rng.choice([0, 2, 0x80, 0xFF, rng.getrandbits(8)])
        rows = [sound, bytes(altered), sound]
        try:
            parse_row(rows[1])
        except FormatError:
            refused += 1
            with pytest.raises(FormatError):
                read_profile(holding(rows), source(), NodeCatalog())
        else:
            assert_agrees_with_protobuf(rows)
    assert 50 < refused < 350


def test_a_step_with_a_damaged_row_is_reported_and_the_others_are_kept(archive, tmp_path):
    sound = step_stats((CPU, row("first"), row("second"))).SerializeToString()
    steps = [sound.replace(b"second", b"\xffecond"), sound]
    events = [Event(wall_time=1, file_version=b"brain.Event:2")]
    events += [Event(tagged_run_metadata={"run_metadata": each}) for each in steps]
    path = tmp_path / "events.out.tfevents.1"
    path.write_bytes(b"".join(framed(event.SerializeToString()) for event in events))
    assert [problem.kind for problem in archive.ingest(tmp_path).problems] == ["malformed"]
    timed = archive.sql("SELECT op_name FROM op_timings ORDER BY 1")
    assert timed.column("op_name") == ["first", "second"]
