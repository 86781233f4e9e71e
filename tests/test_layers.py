"""Imports point one way."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "archive"
LAYERS = [
    *("formats", "store", "derive", "lake", "ingest", "record"),
    *("library", "wording", "web", "cli"),
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, rest = f"{prefix}{alias.name}".partition(".")
                if package == "archive" and (layer := rest.partition(".")[0]) in LAYERS:
                    yield layer


def test_no_package_imports_a_later_one():
    backwards = [
        (str(path.relative_to(PACKAGE)), imported)
        for rank, layer in enumerate(LAYERS)
        for path in (PACKAGE / layer).rglob("*.py")
        for imported in imported_layers(path)
        if LAYERS.index(imported) > rank
    ]

    assert backwards == []


def test_every_package_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
