"""How often the gate is wrong, on real repeats of an unchanged Keras model and planted slowdowns.

    python -m benchmarks.real_repeats record FOLDER --python /path/to/python-with-tensorflow
    python -m benchmarks.real_repeats score FOLDER [--shuffles 5]

A recording is FOLDER/MODEL/PLANT-NUMBER, where the plant `none` is an unchanged repeat.
`score` uses a private server in a temporary folder, and exits 1 if a bound is missed.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import cpu_count
from pathlib import Path

from archive import Archive
from archive.analysis.check.result import CheckResult, Outcome, Verdict
from archive.db.database import Database
from archive.db.server import PrivateServer
from benchmarks.gate_simulation import Rate

PROGRAM = Path(__file__).with_name("tensorflow_side") / "keras_repeat.py"
EARLIER_RUNS = 5
# What a failure must say for the plant to count as named.
NAMES = {
    "wide": "`hidden`",
    "input": "for input",
    "callback": "between steps",
    "op": "features",
}
TIMED_PARTS = ("step", "ops")


@contextmanager
def busy_machine() -> Iterator[None]:
    """Keeps every core busy."""
    with ExitStack() as stack:
        for _ in range(cpu_count() or 1):
            spinning = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", "while 1: pass"])
            )
            stack.callback(spinning.kill)
        yield


def record(folder: Path, python: str, model: str, repeats: int) -> None:
    """Every third repeat runs on a busy machine. After the first few, every second has a plant."""

    def train(plant: str, number: int, step_seconds: float = 0) -> float:
        arguments = [folder / model / f"{plant}-{number:02}", model, plant]
        command = [python, PROGRAM, *arguments, f"--step-seconds={step_seconds}"]
        return float(subprocess.check_output(list(map(str, command))))

    quiet = []
    for number in range(1, repeats + 1):
        if number % 3:
            quiet.append(train("none", number))
        else:
            with busy_machine():
                train("none", number)
        if number > EARLIER_RUNS and number % 2:
            train(list(NAMES)[number // 2 % len(NAMES)], number, statistics.median(quiet))


def judge(archive: Archive, runs: list[str]) -> Iterator[tuple[str, CheckResult]]:
    """Puts the runs in the given order, and checks each against the unchanged ones before it.

    Yields each one's plant and result.
    """
    with archive.database.connect() as connection:
        connection.execute(
            "UPDATE runs SET started_at = to_timestamp(array_position(%(runs)s, name))"
            " WHERE name = ANY(%(runs)s)",
            {"runs": runs},
        )
    unchanged = 0
    for run in runs:
        model, plant, _ = run.split("-")
        if unchanged >= EARLIER_RUNS:
            tags = {"model": model, "plant": "none"}
            yield plant, archive.check(run, baseline_tags=tags, last=EARLIER_RUNS)
        unchanged += plant == "none"


def score(archive: Archive, folder: Path, shuffles: int) -> Iterator[Rate]:
    """Scores each model's runs in the order of their recording, and then in random orders."""
    for model in sorted(path for path in folder.iterdir() if path.is_dir()):
        for path in model.iterdir():
            tags = {"model": model.name, "plant": path.name.split("-")[0]}
            archive.ingest(path, name=f"{model.name}-{path.name}", tags=tags)
        in_order = "SELECT name FROM runs WHERE name LIKE %s ORDER BY started_at"
        runs = archive.sql(in_order, [f"{model.name}-%"]).column("name")
        shuffled = [random.Random(seed).sample(runs, len(runs)) for seed in range(shuffles)]
        for how, orders in (("as recorded", [runs]), ("shuffled", shuffled)):
            results = defaultdict(list)
            for order in orders:
                for plant, result in judge(archive, order):
                    results[plant].append(result)
            for plant, of_plant in sorted(results.items()):
                yield from _rates(f"{model.name}, {how}", plant, of_plant)


def _rates(of: str, plant: str, results: list[CheckResult]) -> Iterator[Rate]:
    if plant != "none":
        named = sum(_is_named(plant, result) for result in results)
        yield Rate(f"{of}: the plant `{plant}` is named", named, len(results), least=1)
        return
    failed = sum(result.verdict is Verdict.FAIL for result in results)
    yield Rate(f"{of}: unchanged repeats that fail", failed, len(results), below=0.05)
    # A gate that judged nothing would never fail.
    unjudged = sum(result.outcomes["step"] == Outcome.NOT_JUDGED for result in results)
    yield Rate(f"{of}: unchanged repeats whose step is not judged", unjudged, len(results))


def _is_named(plant: str, result: CheckResult) -> bool:
    return any(
        NAMES[plant] in f"{row['op_name']} {row['detail']}"
        for row in result.findings
        if row["outcome"] == Outcome.FAIL and row["part"] in TIMED_PARTS
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="How often the gate is wrong on real runs.")
    parser.add_argument("action", choices=["record", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=sys.executable, help="one that has TensorFlow")
    parser.add_argument("--model", default="dense", choices=["dense", "convolutional"])
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--shuffles", type=int, default=5)
    given = parser.parse_args()
    if given.action == "record":
        record(given.folder, given.python, given.model, given.repeats)
        return 0
    with tempfile.TemporaryDirectory() as home:
        server = PrivateServer(Path(home), durable=False)
        try:
            with Archive(Database(server)) as archive:
                rates = list(score(archive, given.folder, given.shuffles))
        finally:
            server.stop()
    for rate in rates:
        print(f"{rate.hits:4} of {rate.trials:<4} {rate.what}{'' if rate.is_met else '  MISSED'}")
    return int(not all(rate.is_met for rate in rates))


if __name__ == "__main__":
    sys.exit(main())
