"""Files written by real TensorFlow, each folder with the answers of its own readers."""

import json
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = {
    folder.name: folder
    for parent in (ROOT / "examples" / "runs", ROOT / "tests" / "samples")
    for folder in sorted(parent.iterdir())
    if folder.is_dir()
}


def sample(name):
    return SAMPLES[name]


def expected(name):
    return json.loads((sample(name) / "expected.json").read_text(encoding="utf-8"))


def copy_of(name, destination):
    """A copy that the test may cut, damage or move."""
    return Path(shutil.copytree(sample(name), destination))


def public(name):
    """A folder of other people's files, which the repository cannot carry."""
    folder = os.environ.get("TFARCHIVE_PUBLIC_FILES")
    if not folder:
        pytest.skip("TFARCHIVE_PUBLIC_FILES does not name a folder of public files")
    return Path(folder) / name
