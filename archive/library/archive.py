"""Puts the topics together."""

from archive.library.administration import Administration
from archive.library.base import ArchiveBase
from archive.library.editing import Editing
from archive.library.executions import Executions
from archive.library.profiling import Profiling
from archive.library.querying import Querying
from archive.library.reading import Reading
from archive.library.tensors import Tensors


class Archive(
    Administration,
    Editing,
    Executions,
    Profiling,
    Querying,
    Reading,
    Tensors,
    ArchiveBase,
):
    """An archive of TensorFlow runs. It connects on first use; close it, or use `with`.

    `db` is a PostgreSQL URL. Without one it is TFARCHIVE_DB, else the private server.
    """
