"""The changes of release 0.2, one topic a script."""

from pathlib import Path

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for script in sorted((Path(__file__).parents[1] / "sql" / revision).glob("[0-9]*.sql")):
        op.get_bind().exec_driver_sql(
            script.read_text(encoding="utf-8"), execution_options={"no_parameters": True}
        )
