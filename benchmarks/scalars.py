"""How fast scalars are ingested, and how quickly their curves and history come back."""

import random
import statistics
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, command, seconds_of
from benchmarks.ingestion import Figures
from tests.support.event_logs import START, write_training

_TRIALS, _EPOCHS = 10, 12_000
_NIGHTS, _NIGHTLY_EPOCHS = 1000, 100
_CURVES = 100
_DAY = 86_400
_POINTS = "SELECT run, step, value FROM metrics WHERE run = ANY(%s) AND split = %s AND name = %s"


def sweep(bench: Bench) -> Figures:
    folder = bench.workloads.kept("sweep", partial(_write_runs, _TRIALS, _EPOCHS))
    rounds, without_imports = [], []
    for _ in range(bench.repeats):
        theirs = bench.tensorflow_takes("read_scalars", folder)
        with bench.empty_archive() as archive:
            rounds.append((command(archive, "ingest", folder), theirs))
            count = sum(archive.runs().column("scalars"))
        with bench.empty_archive() as archive:
            without_imports.append(seconds_of(partial(archive.ingest, folder)))
    ours = sorted((cost for cost, _ in rounds), key=lambda cost: cost.seconds)[len(rounds) // 2]
    yield f"ingest of {count:,} scalars", str(ours)
    yield "the same without imports", f"{statistics.median(without_imports):.2f} s"
    yield (
        "TensorBoard's Python reader, without imports",
        f"{statistics.median(theirs for _, theirs in rounds):.1f} s;"
        f" {statistics.median(theirs / cost.seconds for cost, theirs in rounds):.1f} times ingest",
    )
    longer = bench.workloads.kept("sweep_x10", partial(_write_runs, _TRIALS, 10 * _EPOCHS))
    tenfold = bench.ingest(longer)
    yield (
        "ingest of trials ten times as long",
        f"{tenfold}; {tenfold.seconds / ours.seconds:.1f} times as long",
    )


def curves(bench: Bench) -> Figures:
    folder = bench.workloads.kept("logs", partial(_write_runs, _NIGHTS, _NIGHTLY_EPOCHS))
    with bench.kept_archive("archive_of_logs") as archive:
        archive.ingest(folder, tags={"series": "nightly"}, jobs=2)
        some = archive.runs(limit=_CURVES).column("run")
        questions = {
            f"curves of {_CURVES} runs": partial(archive.curves, some, ["val_loss"]),
            "the same from the view `metrics`": partial(
                archive.sql, _POINTS, [some, "validation", "epoch_loss"]
            ),
            f"a metric's history over {_NIGHTS:,} runs": partial(
                archive.history, series="nightly", metrics=["val_loss"], last=_NIGHTS
            ),
            f"{_NIGHTS:,} runs, chosen and sorted": partial(
                archive.runs, where="width=64", sort="val_loss"
            ),
        }
        for label, ask in questions.items():
            yield label, f"{bench.median_seconds(ask) * 1000:.0f} ms"


def _write_runs(count: int, epochs: int, folder: Path) -> None:
    """Trainings a day apart, each with three series, written as Keras writes them."""
    noise = random.Random(0)

    def curve() -> list[float]:
        return [noise.lognormvariate(0, 0.02) / (1 + epoch) ** 0.3 for epoch in range(epochs)]

    for run in range(count):
        write_training(
            folder / f"run-{run:04}",
            START + run * _DAY,
            curve(),
            curve(),
            metrics={"val_error": curve()},
            params={"width": 64, "learning_rate": 0.001, "seed": run},
            epoch_seconds=0.5,
        )
