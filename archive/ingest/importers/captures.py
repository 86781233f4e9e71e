"""Imports profiler captures (.xplane.pb). archive/formats/captures decodes their events."""

from collections.abc import Iterable
from dataclasses import replace
from typing import IO

import numpy as np

from archive.db.ids import content_id
from archive.formats.captures.planes import EARLIEST_UNIX_NS, capture_start, read_xspace
from archive.formats.captures.reading import Context, OpEvent, read_capture
from archive.formats.captures.steps import divide_into_steps
from archive.formats.detection import FileFormat
from archive.formats.protobuf.messages import XSpace
from archive.formats.run_metadata.step_stats import UNKNOWN, Times
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints
from archive.ingest.importers.message_files import MessageImporter
from archive.ingest.importers.profiles.catalog import NodeCatalog
from archive.ingest.importers.profiles.nodes import PROFILE_GRAPH, Op, TimedNode, fitting
from archive.ingest.importers.profiles.profile import Profile, ProfileSource, Thread, Timings

_GRAPHS = {
    Context.GRAPH: PROFILE_GRAPH,
    Context.EAGER: "(profile: eager)",
    Context.INPUT: "(profile: input)",
}


class CaptureImporter(MessageImporter):
    kind = FileFormat.XSPACE.value
    description = "profiler capture"

    def parse(self, stream: IO[bytes], size: int) -> XSpace | None:
        return read_xspace(stream, size)

    def started_at(self, message: XSpace) -> float | None:
        return capture_start(message)

    def profiles(self, message: bytes, source: ProfileSource, nodes: NodeCatalog) -> list[Profile]:
        """Makes a profile of each step of one host's capture."""
        space = XSpace.FromString(message)
        capture = read_capture(space)
        host = next(iter(space.hostnames), source.file_name.partition(".xplane.pb")[0])
        known: dict[tuple[object, ...], TimedNode] = {}
        profiles = []
        for index, step in enumerate(divide_into_steps(capture)):
            own = replace(source, seq=index, tag=step.name, event_step=step.number)
            threads = sorted({(op.lane.name, op.thread_id) for op in step.ops})
            is_dated = step.span is not None and step.span.start >= EARLIEST_UNIX_NS
            profile = Profile(
                replace(own, profile_id=content_id("captured step", source.profile_id, index)),
                _timings(step.ops, known),
                threads=[Thread(*thread, capture.thread_names[thread]) for thread in threads],
                devices=frozenset(op.lane.device for op in step.ops),
                start_ns=fitting(step.span.start) if step.span and is_dated else None,
                span_ns=step.duration_ns,
                has_gpu_trace=capture.has_gpu,
                is_capture=True,
                host=storable(host) or None,
            )
            profiles.append(profile)
        return profiles


def _timings(events: list[OpEvent], known: dict[tuple[object, ...], TimedNode]) -> Timings:
    nodes = []
    for event in events:
        op = Op(_GRAPHS[event.context], event.op_name, event.op_type)
        facts = (event.lane, event.kind, op, event.event_name, event.label)
        nodes.append(known.get(facts) or known.setdefault(facts, TimedNode(*facts)))
    unknown = np.full(len(events), UNKNOWN)
    return Timings(
        nodes,
        Times(
            start=_column(event.span.start for event in events),
            duration=_column(event.span.end - event.span.start for event in events),
            compute_start=unknown,
            compute_end=unknown,
            scheduled=_column(event.launched_ns for event in events),
        ),
        nested_ns=_column(event.nested_ns for event in events),
        thread_ids=np.array([event.thread_id for event in events], np.int64),
        readings=np.zeros(0, np.int64),
        reading_counts=np.zeros(len(events), np.int64),
    )


def _column(times: Iterable[int | None]) -> Ints:
    return np.array(
        [UNKNOWN if time is None or abs(time) >= 1 << 63 else time for time in times], np.int64
    )
