"""Imports files that are one RunMetadata. archive/formats/run_metadata decodes them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import IO

import numpy as np
from numpy.typing import NDArray

from archive.formats.captures.planes import EARLIEST_UNIX_NS
from archive.formats.detection import FileFormat
from archive.formats.errors import FormatError
from archive.formats.protobuf.messages import RunMetadata
from archive.formats.run_metadata.bare import read_run_metadata
from archive.formats.run_metadata.lanes import Lane, LaneRole, read_lanes
from archive.formats.run_metadata.step_stats import (
    UNKNOWN,
    AllocatorUse,
    Times,
    TracedStep,
    read_traced_steps,
)
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints
from archive.ingest.importers.message_files import Message, MessageImporter
from archive.ingest.importers.profiles.catalog import GPU_ROLES, NodeCatalog
from archive.ingest.importers.profiles.nodes import fitting
from archive.ingest.importers.profiles.profile import Profile, ProfileSource, Thread, Timings
from archive.ingest.importers.profiles.sizes import ProfileSizes
from archive.ingest.parts import Role

# A GPU row that starts further than this from the executors' rows is on another clock.
_CLOCK_TOLERANCE_NS = 600 * 10**9
# How much is decoded at a time.
_GROUP_BYTES, _GROUP_MESSAGES = 1 << 19, 500


class RunMetadataImporter(MessageImporter):
    kind = FileFormat.RUN_METADATA.value
    description = "RunMetadata"
    role = Role.STEP

    def parse(self, stream: IO[bytes], size: int) -> RunMetadata | None:
        return read_run_metadata(stream, size)

    def span(self, message: RunMetadata) -> tuple[float, float] | None:
        devices = message.step_stats.dev_stats
        starts = (
            node.all_start_nanos or node.all_start_micros * 1000
            for device, lane in zip(
                devices, _lanes_of(tuple(d.device for d in devices))[0], strict=True
            )
            if lane.role is LaneRole.EXECUTOR
            for node in device.node_stats
        )
        dated = [start for start in starts if EARLIEST_UNIX_NS <= start < 1 << 63]
        return (min(dated) / 1e9, max(dated) / 1e9) if dated else None

    def profiles(
        self, messages: Iterable[tuple[Message, ProfileSource]], nodes: NodeCatalog
    ) -> Iterator[list[Profile] | FormatError]:
        serialised = ((message.serialised(), source) for message, source in messages)
        for _, found in read_profiles(serialised, nodes):
            yield found if isinstance(found, FormatError) else [found]


def read_profiles(
    messages: Iterable[tuple[bytes, ProfileSource]], catalog: NodeCatalog
) -> Iterator[tuple[ProfileSource, Profile | FormatError]]:
    """Makes a profile of each RunMetadata that parses. What makes no sense becomes NULL."""
    for group, sources in _grouped(messages):
        for step, source in zip(read_traced_steps(group), sources, strict=True):
            try:
                found = step if isinstance(step, FormatError) else _profile(step, source, catalog)
            except FormatError as error:
                found = error
            yield source, found


def read_profile(serialised: bytes, source: ProfileSource, catalog: NodeCatalog) -> Profile:
    """As `read_profiles` for one message, and raises its FormatError."""
    [(_, found)] = read_profiles([(serialised, source)], catalog)
    if isinstance(found, FormatError):
        raise found
    return found


def _grouped(
    messages: Iterable[tuple[bytes, ProfileSource]],
) -> Iterator[tuple[list[bytes], list[ProfileSource]]]:
    group, sources, size = [], [], 0
    for serialised, source in messages:
        group.append(serialised)
        sources.append(source)
        size += len(serialised)
        if size >= _GROUP_BYTES or len(group) == _GROUP_MESSAGES:
            yield group, sources
            group, sources, size = [], [], 0
    if group:
        yield group, sources


def _profile(step: TracedStep, source: ProfileSource, catalog: NodeCatalog) -> Profile:
    """After a FormatError the catalog is as good as before."""
    devices, columns, message = step.devices, step.columns, step.rest
    lanes, is_host, is_gpu, tasks = _lanes_of(tuple(device.name for device in devices))
    row_lanes = np.arange(len(lanes)).repeat([len(device.rows) for device in devices])
    nodes, sizes = catalog.identify(step, lanes), catalog.sizes(step)
    on_gpu = is_gpu[row_lanes]
    start_ns, span_ns = _step_span(columns.times, is_host[row_lanes], on_gpu)
    columns.times.start[columns.times.start == 0] = UNKNOWN
    has_session = message.HasField("session_metadata")
    timings = Timings(
        nodes,
        columns.times,
        np.full(len(nodes), UNKNOWN),
        columns.thread_ids,
        columns.readings,
        columns.reading_counts,
        sizes,
    )
    return Profile(
        source,
        timings,
        threads=[
            Thread(lane.name, thread_id, storable(name))
            for device, lane in zip(devices, lanes, strict=True)
            for thread_id, name in sorted(device.thread_names.items())
        ],
        devices=frozenset(lane.device for lane in lanes),
        start_ns=start_ns,
        span_ns=span_ns,
        has_gpu_trace=bool(on_gpu.any()),
        session_name=storable(message.session_metadata.name) if has_session else None,
        session_version=message.session_metadata.version if has_session else None,
        allocated_bytes=timings.allocated_bytes() if len(columns.allocators.nodes) else None,
        peak_bytes=_peak_bytes(columns.allocators, sizes, tasks, row_lanes),
        message=message,
    )


@lru_cache(maxsize=64)
def _lanes_of(
    names: tuple[str, ...],
) -> tuple[list[Lane], NDArray[np.bool_], NDArray[np.bool_], Ints]:
    """The lanes, which are an executor's, which a GPU's, and a number for each one's task."""
    lanes = read_lanes(names)
    is_host = np.array([lane.role is LaneRole.EXECUTOR for lane in lanes], bool)
    is_gpu = np.array([lane.role in GPU_ROLES for lane in lanes], bool)
    return lanes, is_host, is_gpu, np.unique([lane.task for lane in lanes], return_inverse=True)[1]


def _step_span(
    times: Times, on_host: NDArray[np.bool_], on_gpu: NDArray[np.bool_]
) -> tuple[int | None, int | None]:
    """The step's Unix start and its length, from the rows that share the executors' clock."""
    starts, ends = times.start, times.start + np.maximum(times.duration, 0)
    is_usable = (starts >= 0) & (ends >= starts)
    chosen = is_usable & (on_host if on_host.any() else on_gpu)
    is_unix = chosen & (starts >= EARLIEST_UNIX_NS)
    if is_dated := is_unix.any():
        chosen = is_unix
    elif not starts[chosen].any():
        return None, None
    first, last = int(starts[chosen].min()), int(ends[chosen].max())
    if on_gpu.any():
        is_near = (first - starts <= _CLOCK_TOLERANCE_NS) & (starts - last <= _CLOCK_TOLERANCE_NS)
        chosen |= is_usable & on_gpu & is_near
        first, last = int(starts[chosen].min()), int(ends[chosen].max())
    return first if is_dated else None, last - first


def _peak_bytes(
    use: AllocatorUse, sizes: ProfileSizes, lane_tasks: Ints, row_lanes: Ints
) -> int | None:
    """The highest level of any one allocator, by its own count or by replaying its records.

    The CPU allocator usually keeps no count, and the records miss what outlives a step.
    """
    if not len(use.nodes):
        return None
    allocators = sizes.allocator_numbers() * len(lane_tasks) + lane_tasks[row_lanes[use.nodes]]
    peak = max(int(use.bytes_in_use.max()), int(use.peak_bytes.max()))

    # Within one microsecond the order is unknown. Frees go first, so as not to overstate.
    record_allocators = allocators[use.record_entries]
    order = np.lexsort((use.record_bytes > 0, use.record_micros, record_allocators))
    owners, amounts = record_allocators[order], use.record_bytes[order].astype(np.float64)
    (changes,) = (owners[1:] != owners[:-1]).nonzero()
    for start, end in pairwise([0, *(changes + 1).tolist(), len(order)]):
        peak = max(peak, int(amounts[start:end].cumsum().max(initial=0)))
    return fitting(peak)
