"""Imports files that are one RunMetadata. archive/formats/run_metadata decodes them."""

from collections.abc import Sequence
from typing import IO

import numpy as np
from numpy.typing import NDArray

from archive.formats.captures.planes import EARLIEST_UNIX_NS
from archive.formats.detection import FileFormat
from archive.formats.protobuf.messages import RunMetadata
from archive.formats.run_metadata.bare import read_run_metadata
from archive.formats.run_metadata.lanes import Lane, LaneRole, read_lanes
from archive.formats.run_metadata.step_stats import UNKNOWN, AllocatorUse, Times, read_traced_step
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints
from archive.ingest.importers.message_files import MessageImporter
from archive.ingest.importers.profiles.catalog import GPU_ROLES, NodeCatalog
from archive.ingest.importers.profiles.nodes import fitting
from archive.ingest.importers.profiles.profile import Profile, ProfileSource, Thread, Timings
from archive.ingest.importers.profiles.sizes import ProfileSizes
from archive.ingest.parts import Role

# A GPU row that starts further than this from the executors' rows is on another clock.
_CLOCK_TOLERANCE_NS = 600 * 10**9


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
            for device, lane in zip(devices, read_lanes([d.device for d in devices]), strict=True)
            if lane.role is LaneRole.EXECUTOR
            for node in device.node_stats
        )
        dated = [start for start in starts if EARLIEST_UNIX_NS <= start < 1 << 63]
        return (min(dated) / 1e9, max(dated) / 1e9) if dated else None

    def profiles(self, message: bytes, source: ProfileSource, nodes: NodeCatalog) -> list[Profile]:
        return [read_profile(message, source, nodes)]


def read_profile(serialised: bytes, source: ProfileSource, catalog: NodeCatalog) -> Profile:
    """Makes a profile of any RunMetadata that parses. What makes no sense becomes NULL.

    After a FormatError the catalog is as good as before.
    """
    step = read_traced_step(serialised)
    devices, columns, message = step.devices, step.columns, step.rest
    lanes = read_lanes([device.name for device in devices])
    row_lanes = np.arange(len(lanes)).repeat([len(device.rows) for device in devices])
    nodes, sizes = catalog.identify(step, lanes), catalog.sizes(step)

    def rows_in(*roles: LaneRole) -> NDArray[np.bool_]:
        return np.array([lane.role in roles for lane in lanes], bool)[row_lanes]

    on_gpu = rows_in(*GPU_ROLES)
    start_ns, span_ns = _step_span(columns.times, rows_in(LaneRole.EXECUTOR), on_gpu)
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
        peak_bytes=_peak_bytes(columns.allocators, sizes, lanes, row_lanes),
        message=message,
    )


def _step_span(
    times: Times, on_host: NDArray[np.bool_], on_gpu: NDArray[np.bool_]
) -> tuple[int | None, int | None]:
    """The step's Unix start and its length, from the rows that share the executors' clock."""
    starts, ends = times.start, times.start + np.maximum(times.duration, 0)
    is_usable = (starts >= 0) & (ends >= starts)
    chosen = is_usable & (on_host if on_host.any() else on_gpu)
    is_unix = chosen & (starts >= EARLIEST_UNIX_NS)
    if is_unix.any():
        chosen = is_unix
    if not starts[chosen].any():
        return None, None
    first, last = int(starts[chosen].min()), int(ends[chosen].max())
    is_near = (first - starts <= _CLOCK_TOLERANCE_NS) & (starts - last <= _CLOCK_TOLERANCE_NS)
    chosen |= is_usable & on_gpu & is_near
    first, last = int(starts[chosen].min()), int(ends[chosen].max())
    return first if is_unix.any() else None, last - first


def _peak_bytes(
    use: AllocatorUse, sizes: ProfileSizes, lanes: Sequence[Lane], row_lanes: Ints
) -> int | None:
    """The highest level of any one allocator, by its own count or by replaying its records.

    The CPU allocator usually keeps no count, and the records miss what outlives a step.
    """
    if not len(use.nodes):
        return None
    _, lane_tasks = np.unique([lane.task for lane in lanes], return_inverse=True)
    allocators = sizes.allocator_numbers() * len(lanes) + lane_tasks[row_lanes[use.nodes]]
    peak = max(int(use.bytes_in_use.max()), int(use.peak_bytes.max()))

    # Within one microsecond the order is unknown. Frees go first, so as not to overstate.
    record_allocators = allocators[use.record_entries]
    order = np.lexsort((use.record_bytes > 0, use.record_micros, record_allocators))
    (changes,) = np.diff(record_allocators[order]).nonzero()
    for amounts in np.split(use.record_bytes[order], changes + 1):
        peak = max(peak, int(amounts.cumsum(dtype=np.float64).max(initial=0)))
    return fitting(peak)
