"""How often the gate is wrong about metrics, on seeded nightly trainings through real ingest.

    python -m benchmarks.metrics_simulation [--nights 100] [--seed 1]

It uses a private server in a temporary folder, and exits 1 if a bound is missed.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archive import Archive
from archive.analysis.check.result import Verdict
from archive.formats.protobuf.messages import Event
from benchmarks.gate_simulation import DAY, FIRST_NIGHT, Rate, run_simulation, write_event_file

# Of every 20 nights, one is three times worse and one ends in NaN. Halfway, the model improves.
CYCLE, BAD_NIGHT, NAN_NIGHT = 20, 6, 13
IMPROVEMENT = 0.6
# A worse run follows every fifth night.
WORSE_EVERY = 5


@dataclass(frozen=True)
class Training:
    """A kind of training. Its noise is log-normal, for a whole night and for each point."""

    name: str
    lengths: tuple[int, int]
    night_noise: float
    point_noise: float
    worse_by: float


TRAININGS = (
    Training("steady", (12, 12), night_noise=0.02, point_noise=0.01, worse_by=1.25),
    Training("stopping-early", (6, 12), night_noise=0.06, point_noise=0.04, worse_by=2),
    Training("by-batch", (150, 150), night_noise=0.03, point_noise=0.3, worse_by=2),
)


def write_run(
    folder: Path, started: int, training: Training, level: float, random: np.random.Generator
) -> None:
    """A loss and an accuracy, in training and in validation, each with noise of its own."""
    steps = np.arange(random.integers(*training.lengths, endpoint=True))
    smooth = level * 0.3 + 2 * np.exp(-8 * steps / training.lengths[1])
    events = []
    for name in ("loss", "accuracy", "val_loss", "val_accuracy"):
        night = random.lognormal(0, training.night_noise)
        values = smooth * night * random.lognormal(0, training.point_noise, len(steps))
        for step, value in enumerate(values if "loss" in name else 1 / (1 + values / 2)):
            summary = {"value": [{"tag": name.encode(), "simple_value": value}]}
            events.append(Event(wall_time=started + step, step=step, summary=summary))
    write_event_file(folder, started, sorted(events, key=lambda event: event.step))


def level_of(night: int, nights: int) -> float:
    usual = IMPROVEMENT if night > nights // 2 else 1
    return usual * {BAD_NIGHT: 3, NAN_NIGHT: np.nan}.get(night % CYCLE, 1)


def simulate(archive: Archive, folder: Path, nights: int, seed: int, jobs: int = 1) -> list[Rate]:
    random = np.random.default_rng(seed)
    sound = [n for n in range(1, nights + 1) if n % CYCLE not in (BAD_NIGHT, NAN_NIGHT)]
    followed = [night for night in sound if night % WORSE_EVERY == 0]
    # Files that begin with the same NaN at the same time would be copies of one run.
    for minute, training in enumerate(TRAININGS):
        for kind, of_nights, factor in (
            ("night", range(nights + 1), 1),
            ("worse", followed, training.worse_by),
        ):
            name = f"{training.name}-{kind}"
            for night in of_nights:
                started = FIRST_NIGHT + night * DAY + 3600 * (kind == "worse") + 60 * minute
                level = level_of(night, nights) * factor
                write_run(folder / name / f"{name}-{night:03}", started, training, level, random)
            archive.ingest(folder / name, tags={"series": name}, jobs=jobs)
    return list(_rates(archive, nights, sound, followed))


def _rates(archive: Archive, nights: int, sound: list[int], followed: list[int]) -> Iterator[Rate]:
    def verdict(training: Training, kind: str, night: int, baseline: int | None = None) -> Verdict:
        run, series = f"{training.name}-{kind}-{night:03}", f"{training.name}-night"
        if baseline is None:
            tags = None if kind == "night" else {"series": series}
            return archive.check(run, baseline_tags=tags, parts="metrics").verdict
        return archive.check(run, f"{series}-{baseline:03}", parts="metrics").verdict

    def rate(what: str, hits: list[bool], **bounds: float) -> Rate:
        return Rate(what, sum(hits), len(hits), **bounds)

    pairs = list(zip([0, *sound], sound, strict=False))
    alarms = [
        verdict(t, "night", n, old) is not Verdict.PASS for t in TRAININGS for old, n in pairs
    ]
    yield rate("unchanged runs that fail check --baseline", alarms, below=0.01)
    alarms = [verdict(t, "night", n) is not Verdict.PASS for t in TRAININGS for n in sound]
    yield rate("unchanged runs that fail against their series", alarms, below=0.01)
    bad = sorted(set(range(1, nights + 1)) - set(sound))
    caught = [verdict(t, "night", night) is Verdict.FAIL for t in TRAININGS for night in bad]
    yield rate("bad nights that fail", caught, least=0.95)
    for training in TRAININGS:
        caught = [verdict(training, "worse", night) is Verdict.FAIL for night in followed]
        what = f"{training.name} runs, {training.worse_by} times worse, that fail by tag"
        yield rate(what, caught, least=0.8)


if __name__ == "__main__":
    sys.exit(run_simulation(simulate, "How often the gate is wrong about metrics.", nights=100))
