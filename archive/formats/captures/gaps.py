"""Finds what a capture itself says, or shows, that it failed to record."""

import re
from dataclasses import dataclass

from archive.formats.captures.reading import Capture

_TRACER_FAILED = re.compile(r"cupti|roctracer|rocprof|privilege", re.IGNORECASE)
_EVENTS_DROPPED = re.compile(r"drop|truncat|too many|overflow", re.IGNORECASE)
_GPU_ALLOCATOR = re.compile(r"PU_\d+_bfc|gpu_async_\d")


@dataclass(frozen=True, slots=True)
class Gaps:
    errors: list[str]
    warnings: list[str]
    lacks_device_trace: bool
    has_dropped_events: bool


def find_gaps(capture: Capture) -> Gaps:
    messages = [*capture.errors, *capture.warnings]
    # The tracer also fails to load on a machine without a GPU, where nothing is lost.
    has_gpu = any(plane.name.startswith("/device:GPU:") for plane in capture.planes)
    has_failed = has_gpu and any(map(_TRACER_FAILED.search, messages))
    return Gaps(
        capture.errors,
        capture.warnings,
        lacks_device_trace=not capture.has_device_trace and (has_failed or _uses_gpu(capture)),
        has_dropped_events=any(map(_EVENTS_DROPPED.search, messages)),
    )


def _uses_gpu(capture: Capture) -> bool:
    _, sorts = capture.host.events.named("MemoryAllocation".__eq__).distinct("allocator_name")
    return any(_GPU_ALLOCATOR.search(str(sort.stats.get("allocator_name"))) for sort in sorts)
