"""Names that runs once had."""

import sqlalchemy as sa

from archive.db.tables.base import metadata

former_names = sa.Table(
    "former_names",
    metadata,
    sa.Column("name", sa.Text, primary_key=True, comment="The name, which a new run may take."),
    comment="The names of deleted and renamed runs. They are never read as a prefix of another.",
    info={"is_incidental": True},
)
