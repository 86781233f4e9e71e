"""Runs one fuzz target: python -m fuzz TARGET [libFuzzer options]."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["archive", "fuzz", "google"]):
    from fuzz.seeds import SEEDS
    from fuzz.targets import TARGETS


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"usage: python -m fuzz {'|'.join(TARGETS)} [libFuzzer options]")
    program, name, *options = sys.argv
    folder = Path("build", "fuzz", name)
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{index}").write_bytes(seed)
    defaults = [f"-artifact_prefix={folder}/", "-max_total_time=60", "-timeout=10"]
    atheris.Setup([program, *defaults, *options, str(corpus)], TARGETS[name])
    atheris.Fuzz()


if __name__ == "__main__":
    main()
