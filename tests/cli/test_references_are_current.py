"""Everything public is described where it is defined, and the generated pages say the same."""

import pytest

from archive.cli.app import build_program, descendants
from archive.db.database import Database
from scripts import cli_reference, sql_reference
from scripts.references import DOCS

REGENERATE = "run `python -m scripts.references`"


@pytest.fixture(scope="module")
def catalog(make_database):
    with Database.resolve(make_database()).connect() as connection:
        return sql_reference.read_catalog(connection)


def test_every_public_object_and_column_has_a_comment(catalog):
    assert {"tensor_health", "tensors"} <= {item.name for item in catalog}
    bare = [item.name for item in catalog if not item.comment]
    bare += [
        f"{item.name}.{name}" for item in catalog for name, _, text in item.columns if not text
    ]
    assert bare == []


def test_every_command_and_option_has_help():
    program = build_program()
    commands = [program, *descendants(program)]
    assert "status" in {command.name for command in commands}
    bare = [command.name for command in commands if not command.help]
    bare += [f"{c.name} {p.name}" for c in commands for p in c.params if not (p.help or p.hidden)]
    assert bare == []


def test_the_sql_reference_is_current(catalog):
    is_current = (DOCS / "sql-reference.md").read_text("utf-8") == sql_reference.page(catalog)
    assert is_current, REGENERATE


def test_the_command_reference_is_current():
    is_current = (DOCS / "cli-reference.md").read_text("utf-8") == cli_reference.page(
        build_program()
    )
    assert is_current, REGENERATE
