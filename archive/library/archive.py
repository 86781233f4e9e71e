"""Puts the topics together."""

from archive.library.administration import Administration
from archive.library.base import ArchiveBase


class Archive(
    Administration,
    ArchiveBase,
):
    """An archive of TensorFlow runs. It connects on first use; close it, or use `with`.

    `db` is a PostgreSQL URL. Without one it is TFARCHIVE_DB, else the private server.
    """
