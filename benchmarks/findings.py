"""How often the first finding is the truth, on real trainings under `record`.

    python -m benchmarks.findings --tensorflow PYTHON [--xla] [--folder DIR] [NAME ...]

trainings/truths.toml has the answers. Recordings are kept in the folder, and are not made twice.
It exits 1 if any answer is wrong.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from archive import Archive
from archive.db.database import Database
from archive.db.server import PrivateServer

TRAININGS = Path(__file__).with_name("trainings")
TRUTHS = {
    f"{group}.{name}": truth
    for group, trainings in tomllib.loads((TRAININGS / "truths.toml").read_text()).items()
    for name, truth in trainings.items()
}


def mistake(truth: Mapping[str, Any], findings: Sequence[Mapping[str, Any]]) -> str | None:
    """Says how the findings miss the truth, if they do."""
    if not truth:
        alarms = (each["detail"] for each in findings if each["severity"] != "note")
        return next((f"a false alarm: {detail}" for detail in alarms), None)
    if not findings:
        return "no finding"
    first = {**findings[0], "cause": "# CAUSE" in (findings[0]["code"] or "")}
    wrong = [f"{name} is {first[name]}" for name in truth if first[name] != truth[name]]
    return f"{', '.join(wrong)}: {first['detail']}" if wrong else None


def record(url: str, python: str, folder: Path, *arguments: str) -> None:
    command = [python, TRAININGS / "run.py", *arguments]
    options = [f"--db={url}", f"--keep={folder}", f"--name={folder.name}"]
    subprocess.run(
        [sys.executable, "-m", "archive", "record", *options, "--", *command],
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"},
        capture_output=True,
        check=False,  # Some of them crash.
    )


def score(archive: Archive, python: str, folder: Path, names: Sequence[str], xla: bool) -> bool:
    tried, right = Counter[str](), Counter[str]()
    for name in names:
        kept = folder / (f"{name}.xla" if xla else name)
        if kept.exists():
            archive.ingest(kept, name=kept.name)
        else:
            record(archive.database_url(), python, kept, *["--xla"] * xla, name)
        wrong = mistake(TRUTHS[name], list(archive.findings(kept.name)))
        if not TRUTHS[name] and (verdict := archive.why(kept.name).verdict) not in (
            "finite",
            "harmless",
        ):
            wrong = wrong or f"its verdict is {verdict}"
        group = name.partition(".")[0]
        tried[group] += 1
        right[group] += not wrong
        if wrong:
            print(f"{kept.name}: {wrong}", flush=True)
    for group in tried:
        print(f"{right[group]:3} of {tried[group]:<3} {group}")
    return right == tried


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="the starts of trainings' names")
    parser.add_argument("--tensorflow", required=True, help="a Python that has TensorFlow")
    parser.add_argument("--xla", action="store_true", help="compile each Keras model with XLA")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks/trainings"))
    given = parser.parse_args()
    names = [name for name in TRUTHS if name.startswith(tuple(given.names))]
    with tempfile.TemporaryDirectory() as home:
        server = PrivateServer(Path(home) / "home", durable=False)
        try:
            with Archive(Database(server)) as archive:
                return int(not score(archive, given.tensorflow, given.folder, names, given.xla))
        finally:
            server.stop()


if __name__ == "__main__":
    sys.exit(main())
