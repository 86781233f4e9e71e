"""Names that runs once had."""

from archive.store.tables.base import TEXT, key, table

former_names = table(
    "former_names",
    "The names of deleted and renamed runs. They are never read as a prefix of another.",
    key("name", TEXT, "The name, which a new run may take."),
    is_incidental=True,
)
