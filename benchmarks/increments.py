"""What one more poll of a growing dump costs, at two sizes of the run."""

import json
import subprocess
import sys
import tempfile
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from archive import Archive
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.tfrecord.framing import Records, read_records
from benchmarks.harness import Bench, command, seconds_of
from benchmarks.ingestion import Figures
from benchmarks.workloads import TENSORFLOW_SIDE, Workloads, later, payloads

_TRACES, _EXECUTIONS = ".graph_execution_traces", ".execution"
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_BLOCK_BYTES = 8 << 20


class _Source:
    """A file of records, of which a copy is given more and more."""

    def __init__(self, path: Path, copy: Path) -> None:
        self.path, self._copy, size = path, copy, path.stat().st_size
        with path.open("rb") as stream:
            pieces = read_records(stream, 0, size)
            starts = [piece.offsets for piece in pieces if isinstance(piece, Records)]
        self._offsets = np.concatenate([*starts, [size]])
        self.records = len(self._offsets) - 1
        copy.touch()

    def time_of(self, record: int) -> float:
        start, end = self._offsets[record : record + 2].tolist()
        with self.path.open("rb") as stream:
            stream.seek(start + _HEADER_BYTES)
            payload = stream.read(end - start - _HEADER_BYTES - _FOOTER_BYTES)
        if self.path.suffix == ".replay":
            return float(json.loads(payload)["wall_time"])
        return float(np.frombuffer(payload, "<f8", 1, 1)[0])

    def copy_until(self, time: float) -> None:
        end = int(self._offsets[bisect(range(self.records), time, key=self.time_of)])
        with self.path.open("rb") as stream, self._copy.open("ab") as copy:
            stream.seek(copy.tell())
            while (left := end - copy.tell()) > 0:
                copy.write(stream.read(min(left, _BLOCK_BYTES)))


class GrowingCopy:
    """Plays a finished dump back into a folder, at the pace of the file with this suffix."""

    def __init__(self, original: Path, folder: Path, pace: str) -> None:
        self.folder = folder
        paths = [path for path in original.iterdir() if path.suffix != ".json"]
        self._sources = [_Source(path, folder / path.name) for path in paths]
        [self._pace] = [each for each in self._sources if each.path.suffix == pace]
        self.records, self.copied = self._pace.records, 0

    def grow(self, records: int) -> None:
        self.copied += records
        time = self._pace.time_of(self.copied - 1)
        for source in self._sources:
            source.copy_until(time)


@dataclass(frozen=True)
class Case:
    label: str
    # The dump at each size, and the share of it that is taken.
    sizes: tuple[tuple[Path, float], ...]
    pace: str
    # The records of a larger increment, which ends within a step.
    poll: int


def cases(workloads: Workloads) -> Iterator[Case]:
    def tenfold(dump: Path) -> tuple[tuple[Path, float], ...]:
        return (dump, 0.1), (dump, 1)

    eager = workloads.kept("eager_mask_x70", partial(_go_on, workloads.recorded("eager_mask"), 70))
    yield Case("eager, with a mask", tenfold(eager), _EXECUTIONS, 450)
    yield Case("graph traces", tenfold(workloads.big_dump()), _TRACES, 450)
    yield Case(
        "graph traces, NaN from step 10", tenfold(workloads.recorded("all_nan")), _TRACES, 450
    )
    fits = [(_recording(workloads, name), 1) for name in ("short_fit", "long_fit")]
    yield Case("`record`, 2,000 and 20,000 steps", tuple(fits), ".replay", 2)


def growing_dumps(bench: Bench) -> Figures:
    for case in cases(bench.workloads):
        yield from at_two_sizes(bench, case)


def at_two_sizes(bench: Bench, case: Case) -> Figures:
    amounts = {"one record": 1, f"{case.poll} records": case.poll}
    held_back = 2 * bench.repeats * sum(amounts.values()) + case.poll
    with ExitStack() as stack:
        followed = []
        for dump, share in case.sizes:
            archive, copy = stack.enter_context(_following(bench, dump, case.pace))
            for records in (int(copy.records * share) - held_back, case.poll):
                copy.grow(records)
                archive.ingest(copy.folder)
            followed.append((archive, copy))
        for way, (small, large) in _time_polls(bench, followed, amounts):
            times = f"{small * 1000:,.0f} and {large * 1000:,.0f} ms"
            yield f"{case.label}: {way}", f"{times}: {large / small:.2f} times"


def wide_graph(bench: Bench) -> Figures:
    yield from near_its_end(bench, "finite", bench.workloads.wide_healthy())
    yield from near_its_end(bench, "NaN at the end", bench.workloads.recorded("wide_graph"))


def near_its_end(bench: Bench, label: str, dump: Path) -> Figures:
    with _following(bench, dump, _TRACES) as (archive, copy):
        copy.grow(copy.records - 2 * bench.repeats - 1)
        whole = seconds_of(partial(archive.ingest, copy.folder))
        copy.grow(1)
        archive.ingest(copy.folder)
        for way, (seconds,) in _time_polls(bench, [(archive, copy)], {"one record": 1}):
            share = f"{seconds / whole:.0%} of its whole ingest"
            yield f"20,000 ops, {label}: {way}", f"{seconds:.2f} s, {share}"


@contextmanager
def _following(bench: Bench, dump: Path, pace: str) -> Iterator[tuple[Archive, GrowingCopy]]:
    with (
        bench.empty_archive() as archive,
        tempfile.TemporaryDirectory(dir=bench.workloads.folder) as folder,
    ):
        yield archive, GrowingCopy(dump, Path(folder), pace)


def _time_polls(
    bench: Bench, followed: Sequence[tuple[Archive, GrowingCopy]], amounts: dict[str, int]
) -> Iterator[tuple[str, list[float]]]:
    """Gives the median seconds for each of the dumps, which take turns."""

    def poll(archive: Archive, copy: GrowingCopy, records: int, is_command: bool) -> float:
        copy.grow(records)
        if is_command:
            return command(archive, "ingest", copy.folder).seconds
        return seconds_of(partial(archive.ingest, copy.folder))

    for way, is_command in (("in one process", False), ("as a command", True)):
        for amount, records in amounts.items():
            turns = [
                [poll(*each, records, is_command) for each in followed]
                for _ in range(bench.repeats)
            ]
            yield f"{amount}, {way}", np.median(turns, axis=0).tolist()


def _recording(workloads: Workloads, name: str) -> Path:
    def write(to: Path) -> None:
        program = [workloads.tensorflow_python, TENSORFLOW_SIDE / "write.py", name, to]
        with Bench(workloads, 1).empty_archive() as archive:
            options = ["--db", archive.database_url(), "--keep", to]
            words = [sys.executable, "-m", "archive", "record", *options, "--", *program]
            subprocess.run(words, check=True, capture_output=True)  # type: ignore[arg-type]

    return workloads.kept(name, write)


def _go_on(original: Path, times: int, to: Path) -> None:
    """Repeats an eager dump with new tensors each time, as if its loop had gone on."""
    for path in original.iterdir():
        if path.suffix != _EXECUTIONS:
            (to / path.name).write_bytes(path.read_bytes())
            continue
        events = list(map(DebugEvent.FromString, payloads(path)))
        made = [each for event in events for each in event.execution.output_tensor_ids]
        first, shift = min(made), max(made) - min(made) + 1
        with (to / path.name).open("wb") as file:
            for turn in range(times):
                for event in events:
                    file.write(later(event.SerializeToString(), turn * 3600))
                    for ids in (
                        event.execution.input_tensor_ids,
                        event.execution.output_tensor_ids,
                    ):
                        ids[:] = [each + shift * (each >= first) for each in ids]
