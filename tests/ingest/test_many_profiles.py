"""Profiles that are decoded and written together are stored as each would be alone."""

import random

import pytest

from archive import Archive
from archive.formats.protobuf.messages import Event
from archive.ingest.progress import Progress
from tests.support.digest import digest
from tests.support.dumps import framed
from tests.support.profiles import CPU, GPU, START_US, row, step_stats


def random_row(rng, name, start):
    records = [
        {"alloc_micros": START_US + rng.randrange(50), "alloc_bytes": rng.randrange(-90, 99)}
        for _ in range(rng.randrange(3))
    ]
    memory = [
        {"allocator_name": each, "total_bytes": rng.randrange(3), "allocation_records": records}
        for each in rng.sample(["cpu", "pinned"], rng.randrange(3))
    ]
    buffer = {"allocation_description": {"ptr": rng.getrandbits(40)}, "dtype": 1}
    outputs = [{"slot": slot, "tensor_description": buffer} for slot in range(rng.randrange(3))]
    scheduled = rng.choice([0, START_US + start])
    return row(
        name, start, rng.randrange(9), memory=memory, output=outputs, scheduled_micros=scheduled
    )


def random_step(rng, step, least_ops=0):
    names = [f"op{each}" for each in rng.sample(range(6), rng.randint(least_ops, 6))]
    lanes = [(CPU, *(random_row(rng, name, step * 1000 + n) for n, name in enumerate(names)))]
    if rng.random() < 0.3:
        kernel = row("op0:NoOp", step * 1000, 3)
        lanes += [(f"{GPU}/stream:all", kernel), (f"{GPU}/stream:7", kernel)]
    return step_stats(*lanes).SerializeToString()


def mishandled(rng, message):
    """The message, perhaps empty, cut, with a damaged row, or with a field of a newer version."""
    altered = (b"", message[:-3], message.replace(b"op1", b"\xffp1"))
    newer = message.replace(b"\x0a\x03op2", b"\xf8\x07\x81\x81\x01")
    return rng.choice([message] * 8 + [*altered, newer])


@pytest.mark.parametrize("seed", range(2))
def test_an_event_file_gives_the_same_in_one_go_as_record_by_record(make_database, tmp_path, seed):
    rng = random.Random(seed)
    events = [Event(wall_time=1, file_version=b"brain.Event:2")]
    for step in range(30):
        message = random_step(rng, step)
        # Only the second file needs rewriting.
        carried = mishandled(rng, message) if seed else message
        events.append(Event(wall_time=2, step=step, tagged_run_metadata={"run_metadata": carried}))
        events.append(Event(step=step, summary={"value": [{"tag": b"loss", "simple_value": 1}]}))
    path = tmp_path / "events.out.tfevents.1"
    path.write_bytes(b"".join(framed(event.SerializeToString()) for event in events))
    together, alone = make_database(), make_database()

    with Archive(together) as first, Archive(alone) as second:
        report = first.ingest(tmp_path)
        second.ingest(tmp_path, batch_size=1)
        [run] = first.runs()

    assert digest(together) == digest(alone)
    assert run["profiles"] == 30 - len(report.problems)
    assert bool(report.problems) == bool(seed)


class StopAt(Progress):
    def __init__(self, files):
        self.left = files

    def advanced(self, byte_count):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def test_bad_files_cost_no_others_and_an_interrupted_folder_goes_on(
    archive, db_url, make_database, tmp_path
):
    rng = random.Random(0)
    for step in range(30):
        message = random_step(rng, step, least_ops=3)
        (tmp_path / f"step_{step:02}.pb").write_bytes(message[:-3] if step in (4, 20) else message)
    with Archive(clean := make_database()) as other:
        report = other.ingest(tmp_path)

    with pytest.raises(KeyboardInterrupt):
        archive.ingest(tmp_path, batch_size=8, progress=StopAt(20))
    assert archive.runs().column("profiles") == [16]
    [resumed] = archive.ingest(tmp_path).runs

    assert [each.file.rpartition("/")[2] for each in report.problems] == [
        "step_04.pb",
        "step_20.pb",
    ]
    assert resumed.added["profiles"] == 12
    assert digest(db_url) == digest(clean)
