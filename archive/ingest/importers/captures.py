"""Imports profiler captures (.xplane.pb). archive/formats/captures decodes their events."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from archive.db.ids import content_id
from archive.formats.captures.gaps import find_gaps
from archive.formats.captures.memory import memory_by_step
from archive.formats.captures.ops import Context, Node, Ops
from archive.formats.captures.planes import EARLIEST_UNIX_NS, capture_span, read_xspace
from archive.formats.captures.reading import read_capture
from archive.formats.captures.steps import divide_into_steps
from archive.formats.detection import FileFormat
from archive.formats.errors import FormatError
from archive.formats.protobuf.messages import XSpaceOutline
from archive.formats.run_metadata.lanes import Lane
from archive.formats.run_metadata.step_stats import UNKNOWN, Times
from archive.formats.text import storable
from archive.ingest.importers.message_files import Message, MessageImporter
from archive.ingest.importers.profiles.catalog import NodeCatalog
from archive.ingest.importers.profiles.nodes import PROFILE_GRAPH, Op, TimedNode
from archive.ingest.importers.profiles.profile import Profile, ProfileSource, Thread, Timings
from archive.ingest.importers.profiles.sizes import ProfileSizes
from archive.ingest.log_folders import time_in_folder_name, time_zone_of
from archive.ingest.parts import Role
from archive.ingest.plan import Input, Plan
from archive.ingest.seen_files import ScannedFile

_GRAPHS = {
    Context.GRAPH: PROFILE_GRAPH,
    Context.EAGER: "(profile: eager)",
    Context.INPUT: "(profile: input)",
}


class CaptureImporter(MessageImporter):
    kind = FileFormat.XSPACE.value
    description = "profiler capture"
    role = Role.CAPTURE

    def parse(self, stream: IO[bytes], size: int) -> XSpaceOutline | None:
        return read_xspace(stream, size)

    def span(self, message: XSpaceOutline) -> tuple[float, float] | None:
        return capture_span(message)

    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input[Message]]:
        """Dates a capture that has no clock by its folder's name. Its end stays unknown."""
        zone = time_zone_of(each.file.path for each in plan.folder.files)
        for item in super().identify(files, plan):
            named_at = time_in_folder_name(item.scanned.folder, zone or 0)
            part = replace(item.part, started_at=item.part.started_at or named_at)
            yield replace(item, part=part)
        # The file that tells the time zone may come after the capture.
        plan.revised += (
            replace(part, started_at=time_in_folder_name(each.folder, zone))
            for each in files
            for part in plan.stored_at(each)[:1]
            if zone is not None and part.ended_at is None and not each.has_changed
        )

    def profiles(
        self, messages: Iterable[tuple[Message, ProfileSource]], nodes: NodeCatalog
    ) -> Iterator[list[Profile] | FormatError]:
        for message, source in messages:
            try:
                yield self._steps(message.serialised(), source)
            except FormatError as error:
                yield error

    def _steps(self, message: bytes, source: ProfileSource) -> list[Profile]:
        """Makes a profile of each step of one host's capture."""
        capture = read_capture(XSpaceOutline.FromString(message))
        del message
        host = next(iter(capture.hostnames), source.file_name.partition(".xplane.pb")[0])
        gaps, has_device_trace = find_gaps(capture), capture.has_device_trace
        timed = [_timed_node(node) for node in capture.ops.nodes]
        thread_names = capture.thread_names()
        profiles = []
        steps = divide_into_steps(capture)
        memory = memory_by_step(capture.host.events.plane, steps)
        has_sizes = bool((capture.ops.allocated > 0).any())
        for index, step in enumerate(steps):
            own = replace(source, seq=index, tag=step.name, event_step=step.number)
            places = _threads(step.ops)
            threads = sorted({(lane.name, thread_id) for lane, thread_id in places})
            profile = Profile(
                replace(own, profile_id=content_id("captured step", source.profile_id, index)),
                _timings(step.ops, timed, has_sizes=has_sizes),
                threads=[Thread(*thread, thread_names[thread]) for thread in threads],
                devices=frozenset(lane.device for lane, _ in places),
                start_ns=step.start_ns if (step.start_ns or 0) >= EARLIEST_UNIX_NS else None,
                span_ns=step.duration_ns,
                has_gpu_trace=has_device_trace,
                host=storable(host) or None,
                phase=step.phase,
                period_ns=step.period_ns,
                split=step.split,
                gaps=gaps,
                peak_bytes=memory[index].peak_bytes,
                allocated_bytes=memory[index].allocated_bytes,
                memory=memory[index],
            )
            profiles.append(profile)
        return profiles


def _timed_node(node: Node) -> TimedNode:
    op = Op(_GRAPHS[node.context], node.op_name, node.op_type)
    return TimedNode(
        node.lane, node.kind, op, node.event_name, node.label, node.hlo_op, node.source
    )


def _threads(ops: Ops) -> set[tuple[Lane, int]]:
    """Finds the threads that the ops ran on. Those of different lanes can share an id."""
    ran = set(zip(ops.node.tolist(), ops.thread_id.tolist(), strict=True))
    lanes = {(ops.nodes[node].lane.name, thread): ops.nodes[node].lane for node, thread in ran}
    return {(lane, thread) for (_, thread), lane in lanes.items()}


def _timings(ops: Ops, timed: list[TimedNode], *, has_sizes: bool) -> Timings:
    unknown = np.broadcast_to(UNKNOWN, len(ops))
    return Timings(
        list(map(timed.__getitem__, ops.node.tolist())),
        Times(
            start=ops.start,
            duration=ops.spans.length,
            compute_start=unknown,
            compute_end=unknown,
            scheduled=ops.launched,
        ),
        nested_ns=ops.nested,
        thread_ids=ops.thread_id,
        readings=np.zeros(0, np.int64),
        reading_counts=np.broadcast_to(0, len(ops)),
        sizes=ProfileSizes.of_allocations(ops.allocated) if has_sizes else None,
    )
