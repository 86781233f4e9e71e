"""Rewrites the generated pages of docs/: python -m scripts.references"""

import tempfile
from pathlib import Path

from archive.cli.app import build_program
from archive.db.database import Database
from archive.db.server import PrivateServer
from scripts import cli_reference, sql_reference

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    (DOCS / "cli-reference.md").write_text(cli_reference.page(build_program()), encoding="utf-8")
    with tempfile.TemporaryDirectory() as home:
        server = PrivateServer(Path(home), durable=False)
        try:
            with Database(server).connect() as connection:
                page = sql_reference.page(sql_reference.read_catalog(connection))
        finally:
            server.stop(immediately=True)
    (DOCS / "sql-reference.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
