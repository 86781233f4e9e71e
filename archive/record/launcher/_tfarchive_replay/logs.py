"""Writes what a dump has no place for: scalars in an event file, and the rest in a journal.

The journal is a seventh file of the dump, with a JSON object in each record. docs/formats.md
describes it.
"""

from __future__ import annotations

import json
import threading
import time
from collections import deque
from importlib import import_module
from pathlib import Path
from typing import Any

from .._tfarchive_probes import tensorflow
from .history import Step
from .runtime import proto

# A stretch of watched steps is written after this long, so that a job that is killed loses little.
_STRETCH_SECONDS = 30


class Logs:
    def __init__(self, folder: str, parameters: dict[str, Any]) -> None:
        writer = tensorflow("lib.io.tf_record").TFRecordWriter
        self._event = proto("util.event").Event
        now = time.time()
        metadata = next(Path(folder).glob("tfdbg_events.*.metadata"))
        self._journal = writer(str(metadata.with_suffix(".replay")))
        self._events = writer(
            str(Path(folder, metadata.stem.replace("tfdbg_events", "events.out.tfevents", 1)))
        )
        self._events.write(
            self._event(wall_time=now, file_version="brain.Event:2").SerializeToString()
        )
        if parameters:
            event = self._event(wall_time=now)
            plugin = event.summary.value.add(
                tag="_hparams_/session_start_info"
            ).metadata.plugin_data
            plugin.plugin_name, plugin.content = "hparams", _session_start(parameters)
            self._events.write(event.SerializeToString())
        self._events.flush()
        self._lock = threading.RLock()
        self._scalars: deque[tuple[float, str, int, float]] = deque()
        self._latest: dict[str, int] = {}
        self._records: deque[dict[str, Any]] = deque()
        self._stretches: dict[Any, dict[str, Any]] = {}

    def scalar(self, name: str, step: int, value: float) -> None:
        """Notes a point, unless the series has gone past its step."""
        if step > self._latest.get(name, -1):
            self._latest[name] = step
            self._scalars.append((time.time(), name, step, value))

    def note(self, kind: str, **fields: Any) -> None:
        self._records.append({"kind": kind, "wall_time": time.time(), **fields})

    def watched(self, step: Step, is_finite: bool) -> None:
        """Counts a step into the stretch of its series."""
        phase, epoch, batch = step.place
        with self._lock:
            stretch = self._stretches.get(step.series)
            if (stretch and (stretch["epoch"], stretch["graph_id"]) != (epoch, step.graph.id)) or (
                stretch and batch is not None and batch != stretch["first_batch"] + stretch["steps"]
            ):
                self.note("watched", **self._stretches.pop(step.series))
            if (stretch := self._stretches.get(step.series)) is None:
                stretch = self._stretches[step.series] = {
                    "graph_id": step.graph.id,
                    "phase": phase,
                    "epoch": epoch,
                    "first_step": step.number,
                    "first_batch": batch,
                    "started_at": time.time(),
                    "steps": 0,
                    "nonfinite_steps": 0,
                    "skipped_steps": None,
                }
            stretch["steps"] += 1
            stretch["nonfinite_steps"] += not is_finite
            if step.is_skipped is not None:
                stretch["skipped_steps"] = stretch["skipped_steps"] or []
                stretch["skipped_steps"] += [step.number] * step.is_skipped

    def flush(self, is_final: bool) -> None:
        """Writes all that is due, and leaves nothing in a buffer that a forked child would copy."""
        with self._lock:
            for series, stretch in list(self._stretches.items()):
                if is_final or time.time() - stretch["started_at"] > _STRETCH_SECONDS:
                    self.note("watched", **self._stretches.pop(series))
            while self._scalars:
                wall_time, name, step, value = self._scalars.popleft()
                event = self._event(wall_time=wall_time, step=step)
                event.summary.value.add(tag=name, simple_value=value)
                self._events.write(event.SerializeToString())
            self._events.flush()
            while self._records:
                self._journal.write(json.dumps(self._records.popleft()).encode())
            self._journal.flush()


def _session_start(parameters: dict[str, Any]) -> bytes:
    """Encodes the hparams plugin's message, whose own classes come only with TensorBoard."""
    # A Struct has its map of values in field 1, as SessionStartInfo does. That goes in field 3.
    values = import_module("google.protobuf.struct_pb2").Struct()
    values.update(parameters)
    wrapper = import_module("google.protobuf.wrappers_pb2").BytesValue
    in_field_1: bytes = wrapper(value=values.SerializeToString()).SerializeToString()
    return b"\x1a" + in_field_1[1:]
