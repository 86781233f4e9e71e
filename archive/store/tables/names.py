"""Names that runs once had."""

from sqlalchemy import Table

from archive.store.tables.base import TEXT, key, metadata

former_names = Table(
    "former_names",
    metadata,
    key("name", TEXT, "The name, which a new run may take."),
    comment="The names of deleted and renamed runs. They are never read as a prefix of another.",
    info={"is_incidental": True},
)
