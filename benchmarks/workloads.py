"""The inputs of the benchmarks, written by real TensorFlow and kept between runs.

The longest are made by repeating a real recording with its clock moved on.
"""

import os
import shutil
import struct
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from archive.formats.protobuf.messages import DebugEvent, Event
from archive.formats.tfrecord.checksums import masked_crc
from archive.formats.tfrecord.framing import Records, read_records
from benchmarks.gate_simulation import DAY, FIRST_NIGHT, varying_nights, write_run

TENSORFLOW_SIDE = Path(__file__).parent / "tensorflow_side"
BIG_DUMP = Path(__file__).parents[1] / "examples" / "programs" / "big_dump.py"


@dataclass(frozen=True)
class Workloads:
    folder: Path
    tensorflow_python: str

    def big_dump(self) -> Path:
        return self.kept("big", lambda to: self._tensorflow(BIG_DUMP, to, "3000"))

    def recorded(self, name: str) -> Path:
        """One of the workloads of tensorflow_side/write.py."""
        return self.kept(name, lambda to: self._tensorflow(TENSORFLOW_SIDE / "write.py", name, to))

    def repeated(self, original: Path, times: int) -> Path:
        return self.kept(f"{original.name}_x{times}", lambda to: _repeat(original, to, times))

    def twin(self, original: Path) -> Path:
        """Another run with the same records."""
        return self.kept(
            f"{original.name}_again", lambda to: _copy_dump(original, to, FIRST_NIGHT - DAY)
        )

    def wide_healthy(self) -> Path:
        """A baseline for wide_graph, whose last two steps are NaN."""
        original = self.recorded("wide_graph")
        return self.kept("wide_healthy", lambda to: _heal(original, to, steps=12, broken=2))

    def nights(self, count: int) -> Path:
        """A run for each night, with a dump of 20,000 tensors and 20 profiled steps.

        The dump is any of six real recordings. The profiles' times are simulated.
        """
        record = partial(self._tensorflow, TENSORFLOW_SIDE / "write.py", "nightly")
        dumps = [self.kept(f"nightly_{take}", record) for take in range(6)]

        def write(to: Path) -> None:
            random = np.random.default_rng(1)
            for night, nanos in enumerate(varying_nights(random, count)):
                folder, started = to / f"night-{night:04}", FIRST_NIGHT - (count - night) * DAY
                write_run(folder, started + 1, nanos)
                _copy_dump(dumps[random.integers(len(dumps))], folder, started)

        return self.kept(f"varying_nights_{count}", write)

    def kept(self, name: str, write: Callable[[Path], None]) -> Path:
        """A folder that `write` fills the first time that it is asked for."""
        path, unfinished = self.folder / name, self.folder / f"{name}.unfinished"
        if not path.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            write(unfinished)
            unfinished.rename(path)
        return path

    def _tensorflow(self, *arguments: str | Path) -> None:
        subprocess.run([self.tensorflow_python, *arguments], check=True, capture_output=True)


def payloads(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        for piece in read_records(stream, 0, path.stat().st_size):
            assert isinstance(piece, Records)
            yield from piece.payloads


def later(payload: bytes, seconds: float) -> bytes:
    """The framed record, with its leading wall_time moved on."""
    (time,) = struct.unpack_from("<d", payload, 1)
    payload = payload[:1] + struct.pack("<d", time + seconds) + payload[9:]
    length = struct.pack("<Q", len(payload))
    return b"".join(
        (
            length,
            struct.pack("<I", masked_crc(length)),
            payload,
            struct.pack("<I", masked_crc(payload)),
        )
    )


def _repeat(original: Path, to: Path, times: int) -> None:
    for path in original.iterdir():
        is_events = path.name.startswith("events")
        with (to / path.name).open("wb") as file:
            grows = is_events or path.suffix in (".execution", ".graph_execution_traces")
            for turn in range(times if grows else 1):
                for payload in payloads(path):
                    if is_events:
                        event = Event.FromString(payload)
                        event.step += turn * 1000
                        payload = event.SerializeToString()
                    file.write(later(payload, turn * 3600))
            if path.suffix == ".metadata":
                file.seek(0)
                file.write(later(next(payloads(path)), -times))  # Makes it another run.


def _heal(original: Path, to: Path, *, steps: int, broken: int) -> None:
    """Another run, whose last steps record what those before them did."""
    _copy_dump(original, to, FIRST_NIGHT)
    [path] = to.glob("*.graph_execution_traces")
    traces = list(payloads(path))
    count = len(traces) // steps * broken
    replaced = zip(traces[-count:], traces[-2 * count : -count], strict=True)
    traces[-count:] = [late[:9] + early[9:] for late, early in replaced]
    path.unlink()  # It is a link to the original.
    path.write_bytes(b"".join(later(trace, 0) for trace in traces))


def _copy_dump(original: Path, to: Path, started: int) -> None:
    """The same records, as another run."""
    for path in original.iterdir():
        if path.suffix == ".metadata":
            event = DebugEvent.FromString(next(payloads(path)))
            event.debug_metadata.tfdbg_run_id = b"%08x" % started
            event.wall_time = started
            (to / path.name).write_bytes(later(event.SerializeToString(), 0))
        else:
            os.link(path, to / path.name)
