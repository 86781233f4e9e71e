"""Builds RunMetadata and captures, and stores them through the profile writer alone."""

import struct
from io import BytesIO

from archive.analysis.profiles.stage import analyse_profiles
from archive.db.ids import content_id
from archive.db.partitions import ensure_partitions
from archive.formats.captures.planes import read_xspace
from archive.formats.errors import FormatError
from archive.formats.event_files.events import EventDecoder
from archive.formats.protobuf.messages import RunMetadata, XSpace, XSpaceOutline
from archive.formats.run_metadata.bare import parse_whole, read_run_metadata
from archive.ingest.importers import CaptureImporter, RunMetadataImporter
from archive.ingest.importers.message_files import Message
from archive.ingest.importers.profiles.catalog import NodeCatalog
from archive.ingest.importers.profiles.profile import ProfileSource
from archive.ingest.importers.profiles.writer import ProfileWriter
from tests.support.runs import add_run

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
GPU = "/job:localhost/replica:0/task:0/device:GPU:0"
START_US = 1_700_000_000_000_000


def source(name="run_metadata.pb", seq=0, tag=None, step=None, wall_time=None):
    ids = content_id(name, seq, tag or ""), content_id(name)
    return ProfileSource(*ids, name, seq, "test", tag, step, wall_time)


def row(name, start=0, duration=1, label=None, **fields):
    """Times are in microseconds. An executor's row is labelled as a NoOp unless told otherwise."""
    if label is None:
        label = "" if ":" in name else f"{name} = NoOp()"
    times = {"all_start_micros": START_US + start, "all_end_rel_micros": duration}
    return {"node_name": name, "timeline_label": label, **times, **fields}


def step_stats(*lanes, **fields):
    """Each lane is a device string followed by its rows."""
    devices = [{"device": device, "node_stats": rows} for device, *rows in lanes]
    return RunMetadata(step_stats={"dev_stats": devices}, **fields)


def capture(planes, host="worker"):
    """Takes {plane: {line: [(name, start, duration, stats), ...]}}, in microseconds."""
    space = XSpace(hostnames=[host.encode()])
    for plane_name, lines in planes.items():
        plane = space.planes.add(name=plane_name.encode())
        for line_id, (line_name, events) in enumerate(lines.items()):
            line = plane.lines.add(id=line_id, name=line_name.encode())
            line.timestamp_ns = START_US * 1000
            for name, start, duration, *stats in events:
                event = line.events.add(offset_ps=start * 10**6, duration_ps=duration * 10**6)
                event.metadata_id = _named(plane.event_metadata, name)
                for key, value in dict(*stats).items():
                    stat = event.stats.add(metadata_id=_named(plane.stat_metadata, key))
                    if isinstance(value, int):
                        stat.int64_value = value
                    else:
                        stat.ref_value = _named(plane.stat_metadata, value)
    return space


def marker(number, start, duration, name="train"):
    return (name, start, duration, {"step_num": number})


def eager(op_type, start, duration=1):
    """The events of an op that runs eagerly."""
    return [(f"EagerLocalExecute: {op_type}", start, duration)]


def call(function, start, duration, trace=1, *, count=1, tracing=0):
    """The events of a call of a tf.function, which begins with `tracing` microseconds of that."""
    stats = {"tf_function_call": "traced-nonXla" if tracing else "notTraced-nonXla"}
    running = (start + tracing, duration - tracing)
    return [
        (function, start, duration, {**stats, "tracing_count": count}),
        (f"EagerLocalExecute: __inference_{function}_{trace}", *running),
        ("EagerKernelExecute", *running),
    ]


def _named(metadata, name):
    key = abs(content_id(name))
    metadata[key].name = name.encode()
    return key


def read_file(path):
    """Each message of a file, with its source."""
    data = path.read_bytes()
    if "tfevents" not in path.name:
        read = read_xspace if path.name.endswith(".xplane.pb") else read_run_metadata
        with path.open("rb") as stream:
            return [(read(stream, len(data)), source(path.name))]
    found, decoder, offset, seq = [], EventDecoder({}), 0, 0
    while (end := offset + 16 + struct.unpack_from("<Q", data + bytes(8), offset)[0]) <= len(data):
        for carried in decoder.decode(data[offset + 12 : end - 4]):
            place = source(path.name, seq, carried.tag, carried.step, carried.wall_time)
            found.append((parse_whole(RunMetadata, carried.payload), place))
        offset, seq = end, seq + 1
    return found


class StoredRun:
    def __init__(self, connection):
        self.connection = connection
        (count,) = connection.execute("SELECT count(*) FROM runs").fetchone()
        add_run(connection, f"run{count}")
        (self.run_id,) = connection.execute("SELECT max(run_id) FROM runs").fetchone()
        ensure_partitions(connection, self.run_id)

    def add(self, *items):
        """Takes messages, or pairs of a message and its source, through a new writer."""
        writer, nodes = ProfileWriter(self.connection, self.run_id), NodeCatalog()
        for index, item in enumerate(items):
            message, place = item if isinstance(item, tuple) else (item, source(f"m{index}.pb"))
            is_capture = isinstance(message, XSpace | XSpaceOutline)
            importer = CaptureImporter() if is_capture else RunMetadataImporter()
            data = message.SerializeToString()
            [found] = importer.profiles([(Message(BytesIO(data), 0, len(data)), place)], nodes)
            if isinstance(found, FormatError):
                raise found
            for profile in found:
                writer.add(profile)
        with self.connection.transaction():
            self.added = writer.flush()
            analyse_profiles(self.connection, self.run_id)
        return self

    def rows(self, columns, relation, rest=""):
        query = f"SELECT {columns} FROM {relation} WHERE run_id = {self.run_id} {rest}"
        return self.connection.execute(query).fetchall()

    def one(self, columns, relation, rest=""):
        (found,) = self.rows(columns, relation, rest)
        return found
