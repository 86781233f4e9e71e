"""The first schema: tables and result types."""

from pathlib import Path

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    for script in sorted((Path(__file__).parents[1] / "sql" / revision).glob("[0-9]*.sql")):
        op.get_bind().exec_driver_sql(
            script.read_text(encoding="utf-8"), execution_options={"no_parameters": True}
        )
