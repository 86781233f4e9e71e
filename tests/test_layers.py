"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import archive

ROOT = Path(__file__).parents[1]
PACKAGES = sorted(
    ".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("archive/**/__init__.py")
)
# Within each package, a member imports only those before it.
LAYERS = {
    "archive": [
        *("errors", "resources", "text", "parsing", "formats", "files", "db", "analysis"),
        *("export", "ingest", "retention", "record", "administration", "api", "web", "cli"),
    ],
    "archive.formats": [
        *("errors", "limits", "text", "zeros", "endings", "tfrecord", "protobuf", "tensors"),
        *("source_paths", "dumps", "event_files", "run_metadata", "captures", "detection"),
    ],
    "archive.analysis": [
        *("filters", "marks", "runs", "tensors", "profiles", "metrics", "faults", "learning"),
        *("compare", "history", "check", "stages", "reanalysis"),
    ],
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if node.module == "archive" and alias.name in archive._HOMES:
                    yield f"archive.{archive._HOMES[alias.name]}"
                else:
                    yield f"{node.module}.{alias.name}"


def members_of(package):
    """The source files of each module and package directly inside it."""
    return {
        path.stem: [path] if path.is_file() else list(path.rglob("*.py"))
        for path in (ROOT / package.replace(".", "/")).iterdir()
        if not path.name.startswith("__")
        and (path.suffix == ".py" or (path / "__init__.py").exists())
    }


def imported_members(package, paths):
    return {
        name.removeprefix(f"{package}.").partition(".")[0]
        for path in paths
        for name in imports_of(path)
        if name.startswith(f"{package}.")
    }


@pytest.mark.parametrize("package", LAYERS)
def test_no_layer_imports_a_later_one(package):
    layers, members = LAYERS[package], members_of(package)
    assert set(members) == set(layers)
    backwards = [
        (str(path.relative_to(ROOT)), imported)
        for rank, layer in enumerate(layers)
        for path in members[layer]
        for imported in imported_members(package, [path]) & set(layers[rank + 1 :])
    ]
    assert backwards == []


@pytest.mark.parametrize("package", PACKAGES)
def test_the_members_of_a_package_import_one_way(package):
    members = members_of(package)
    imports = {
        name: imported_members(package, paths) & members.keys() - {name}
        for name, paths in members.items()
    }
    assert set(TopologicalSorter(imports).static_order()) == set(members)  # A cycle raises.


def test_text_imports_nothing_of_ours():
    assert imported_members("archive", members_of("archive")["text"]) == {"text"}
