"""Puts the topics together."""

from archive.library.addresses import Addresses
from archive.library.administration import Administration
from archive.library.base import ArchiveBase
from archive.library.checking import Checking
from archive.library.comparing import Comparing
from archive.library.editing import Editing
from archive.library.executions import Executions
from archive.library.exporting import Exporting
from archive.library.faults import Faults
from archive.library.heat_maps import HeatMaps
from archive.library.history import History
from archive.library.ingesting import Ingesting
from archive.library.monitoring import Monitoring
from archive.library.neighbourhoods import Neighbourhoods
from archive.library.outlets import Outlets
from archive.library.profiling import Profiling
from archive.library.querying import Querying
from archive.library.reading import Reading
from archive.library.recording import Recording
from archive.library.retention import Retention
from archive.library.sources import Sources
from archive.library.step_times import StepTimes
from archive.library.tensors import Tensors
from archive.library.timing import Timing


class Archive(
    Addresses,
    Administration,
    Editing,
    Executions,
    Ingesting,
    Profiling,
    Querying,
    Reading,
    Sources,
    Tensors,
    Faults,
    Comparing,
    Timing,
    History,
    Checking,
    Monitoring,
    Retention,
    Exporting,
    HeatMaps,
    Neighbourhoods,
    StepTimes,
    Outlets,
    Recording,
    ArchiveBase,
):
    """An archive of TensorFlow runs. It connects on first use; close it, or use `with`.

    `db` is a PostgreSQL URL. Without one it is TFARCHIVE_DB, else the private server.
    On connecting, it brings runs with an older analysis up to date, and tells `notify`. If it may
    not write, it tells `notify` that they are older, or without one gives a warning.
    """
