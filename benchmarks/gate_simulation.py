"""How often the gate is wrong, on seeded nightly runs that go through real ingest.

    python -m benchmarks.gate_simulation [--nights 200] [--seed 1]

It uses a private server in a temporary folder, and exits 1 if a bound is missed.
"""

import argparse
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

from archive import Archive
from archive.analysis.check.result import CheckResult, Verdict
from archive.db.database import Database
from archive.db.server import PrivateServer
from archive.formats.protobuf.messages import Event, RunMetadata
from archive.formats.tfrecord.checksums import masked_crc

OPS, STEPS = 150, 20
STEP_NOISE, RUN_NOISE = 0.10, 0.03
SLOWDOWN = 1.3
# The first few ops take a tenth of the step each, and take turns at being slowed.
HEAVY_OPS = 3
WARM_UP = 4
STEP_NS = 100e6
# In the shifting series, the machine's pace and that of the first op, for a cycle of nights:
# a rise, a fall, an odd night, and a rise and fall of the op alone.
PACES = [*[(1, 1)] * 3, *[(3, 1)] * 5, *[(1, 1)] * 3, (4, 1), *[(1, 1)] * 2, *[(1, 1.8)] * 6]
FIRST_NIGHT, DAY = 1_750_000_000, 86_400
NIGHTLY = {"branch": "main"}
SHIFTING = {"series": "shifting"}
CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


@dataclass(frozen=True)
class Rate:
    """`least` and `below` bound the share of hits."""

    what: str
    hits: int
    trials: int
    least: float = 0
    below: float = float("inf")

    @property
    def is_met(self) -> bool:
        return self.least <= self.hits / self.trials < self.below


def op_name(op: int) -> str:
    return f"layer{op}/MatMul"


def write_run(folder: Path, started: int, nanos: NDArray[np.float64]) -> None:
    """An event file with a RunMetadata for each row of `nanos`. The ops run one after another."""
    events = []
    message = RunMetadata()
    nodes = message.step_stats.dev_stats.add(device=CPU).node_stats
    for op in range(nanos.shape[1]):
        source = op_name(op - 1) if op else ""
        nodes.add(node_name=op_name(op), timeline_label=f"{op_name(op)} = MatMul({source})")
    for step, durations in enumerate(nanos.astype(np.int64).tolist()):
        clock = (started + step) * 10**9
        for node, duration in zip(nodes, durations, strict=True):
            node.all_start_nanos, node.all_end_rel_nanos = clock, duration
            clock += duration
        tagged = {"tag": b"train", "run_metadata": message.SerializeToString()}
        events.append(Event(wall_time=started + step, step=step, tagged_run_metadata=tagged))
    write_event_file(folder, started, events)


def write_event_file(folder: Path, started: int, events: list[Message]) -> None:
    folder.mkdir(parents=True)
    with (folder / f"events.out.tfevents.{started}.simulation").open("wb") as file:
        for event in [Event(wall_time=started, file_version=b"brain.Event:2"), *events]:
            payload = event.SerializeToString()
            for part in (struct.pack("<Q", len(payload)), payload):
                file.write(part + struct.pack("<I", masked_crc(part)))


def _night_maker(random: np.random.Generator) -> Callable[[], NDArray[np.float64]]:
    """Draws a model. Each call of the result draws its ops' times in the steps of one night."""
    light = random.lognormal(0, 1, OPS - HEAVY_OPS)
    shares = np.array([*[0.1] * HEAVY_OPS, *light / light.sum() * (1 - 0.1 * HEAVY_OPS)])

    def draw() -> NDArray[np.float64]:
        noise = random.lognormal(0, RUN_NOISE) * random.lognormal(0, STEP_NOISE, (STEPS, OPS))
        noise[0] *= WARM_UP
        return np.asarray(STEP_NS * shares * noise)

    return draw


def varying_nights(random: np.random.Generator, count: int) -> Iterator[NDArray[np.float64]]:
    """A long series, in which one night in fifty is odd, and a level changes now and then.

    The machine is replaced twice, one op becomes slower for a while, and another keeps slowing.
    """
    draw = _night_maker(random)
    for night in range(count):
        age = night / count
        pace = np.full(OPS, 1.4 if 0.3 <= age < 0.6 else 1.0)
        pace[0] *= 1.8 if 0.45 <= age < 0.8 else 1
        pace[1] *= 1 + 2 * max(age - 0.7, 0)
        yield draw() * pace * (2 if random.random() < 0.02 else 1)


def write_runs(folder: Path, nights: int, seed: int) -> None:
    """A run for each night, and an hour after every second one, a run with one op slowed.

    A second series, half as long, keeps changing level. Its runs are followed by slowed ones too.
    """
    random = np.random.default_rng(seed)
    draw = _night_maker(random)
    for night in range(nights + 1):
        write_run(folder / "main" / f"night-{night:03}", FIRST_NIGHT + night * DAY, draw())
    for night, op in slowed_runs(nights).items():
        nanos = draw()
        nanos[:, op] *= SLOWDOWN
        write_run(folder / "slow" / f"slow-{night:03}", FIRST_NIGHT + night * DAY + 3600, nanos)
    for night in range(nights // 2):
        machine, first_op = PACES[night % len(PACES)]
        started = FIRST_NIGHT + night * DAY + 7200
        pace = machine * np.array([first_op, *[1] * (OPS - 1)], np.float64)
        write_run(folder / "shifting" / f"shifting-{night:03}", started, draw() * pace)
        if night in steady_nights(nights):
            pace[0] *= SLOWDOWN
            write_run(folder / "worse" / f"worse-{night:03}", started - 60, draw() * pace)


def steady_nights(nights: int) -> list[int]:
    """The nights of the shifting series whose level two of the three before them had."""
    paces = [PACES[night % len(PACES)] for night in range(nights // 2)]
    return [n for n in range(3, len(paces)) if paces[n - 3 : n].count(paces[n]) >= 2]


def slowed_runs(nights: int) -> dict[int, int]:
    return {night: night // 2 % HEAVY_OPS for night in range(2, nights + 1, 2)}


def simulate(archive: Archive, folder: Path, nights: int, seed: int, jobs: int = 1) -> list[Rate]:
    write_runs(folder, nights, seed)
    archive.ingest(folder / "main", tags={**NIGHTLY, "series": "nightly"}, jobs=jobs)
    archive.ingest(folder / "slow", tags={"series": "slowed"}, jobs=jobs)
    archive.ingest(folder / "shifting", tags=SHIFTING, jobs=jobs)
    archive.ingest(folder / "worse", tags={"series": "worse"}, jobs=jobs)
    steady, shifting = (
        list(_gate_rates(archive, nights)),
        list(_shifting_rates(archive, nights)),
    )
    # The shifting series alone has too few trials to tell 1% from none.
    by_tag = [steady[2], shifting[0]]
    hits, trials = sum(rate.hits for rate in by_tag), sum(rate.trials for rate in by_tag)
    both = Rate("unchanged runs of both series that fail by tag", hits, trials, below=0.01)
    return [*steady, *shifting, both, *_history_rates(archive, nights)]


def _names_op(result: CheckResult, op: int) -> bool:
    return any((row["outcome"], row["op_name"]) == ("fail", op_name(op)) for row in result.findings)


def _shifting_rates(archive: Archive, nights: int) -> Iterator[Rate]:
    trials = steady_nights(nights)
    same, worse = (
        [archive.check(f"{kind}-{night:03}", baseline_tags=SHIFTING) for night in trials]
        for kind in ("shifting", "worse")
    )
    alarms = sum(result.verdict is not Verdict.PASS for result in same)
    yield Rate("unchanged runs that fail after changes of level", alarms, len(trials))
    caught = sum(_names_op(result, 0) for result in worse)
    yield Rate("slowdowns that are named after changes of level", caught, len(trials), least=0.95)


def _gate_rates(archive: Archive, nights: int) -> Iterator[Rate]:
    for option in ("--baseline", "--baseline-tag"):

        def check(run: str, night: int, by_tag: bool = option == "--baseline-tag") -> CheckResult:
            if by_tag:
                return archive.check(run, baseline_tags=NIGHTLY)
            return archive.check(run, f"night-{night - 1:03}")

        quiet = [check(f"night-{night:03}", night).verdict for night in range(1, nights + 1)]
        alarms = sum(verdict is not Verdict.PASS for verdict in quiet)
        yield Rate(f"unchanged runs that fail check {option}", alarms, nights, below=0.01)
        caught = [
            _names_op(check(f"slow-{night:03}", night), op)
            for night, op in slowed_runs(nights).items()
        ]
        yield Rate(f"slowdowns that check {option} names", sum(caught), len(caught), least=0.95)


def _history_rates(archive: Archive, nights: int) -> Iterator[Rate]:
    """Each trial splices a series: the nights up to a slowed run, then those slowed like it."""
    report = archive.history(series="nightly", last=None)
    changes = [*report.op_changes, *(c for trend in report.trends for c in trend.changes)]
    runs = len({change.run for change in changes})
    yield Rate("unchanged runs that history calls a change", runs, nights, below=0.01)

    slowed = slowed_runs(nights)
    right = []
    for first, op in list(slowed.items())[3:]:
        later = [f"slow-{night:03}" for night in slowed if night >= first and slowed[night] == op]
        runs_of_trial = [f"night-{night:03}" for night in range(max(first - 8, 0), first)]
        runs_of_trial += later[:8]
        tags = {"series": "nightly", f"trial-{first}": "yes"}
        for run in runs_of_trial:
            archive.tag(run, tags)
        (trend,) = archive.history(op_name(op), tags=tags, metrics=["time"]).trends
        right.append([change.run for change in trend.changes] == later[:1])
    yield Rate("slowdowns whose run history names, and no other", sum(right), len(right), 0.95)


def run_simulation(simulation: Callable[..., list[Rate]], description: str, nights: int) -> int:
    """Prints a simulation's rates, and gives the exit code."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--nights", type=int, default=nights)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server = PrivateServer(Path(folder) / "home", durable=False)
        try:
            with Archive(Database(server)) as archive:
                rates = simulation(archive, Path(folder), arguments.nights, arguments.seed, jobs=2)
        finally:
            server.stop()
    for rate in rates:
        print(f"{rate.hits:4} of {rate.trials:<4} {rate.what}{'' if rate.is_met else '  MISSED'}")
    return int(not all(rate.is_met for rate in rates))


if __name__ == "__main__":
    sys.exit(run_simulation(simulate, "How often the gate and history are wrong.", nights=200))
