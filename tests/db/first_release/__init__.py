"""An archive and an export that release 0.1 really wrote. make.py remakes them."""

import lzma
import re
import zipfile
from pathlib import Path

import psycopg

from tests.support.event_logs import START, keras_model, scalar, write_events, write_training
from tests.support.log_trees import HOUR, keras_trace, write_capture
from tests.support.samples import ROOT, copy_of

DUMP = Path(__file__).with_name("archive.sql.xz")
EXPORT = Path(__file__).with_name("export.zip")
# Of Keras's log folders, in which that release found two runs for each training.
TWINS_DUMP = Path(__file__).with_name("twins.sql.xz")
TWINS_EXPORT = Path(__file__).with_name("twins.zip")

_SAMPLES = (
    *("control_flow", "damaged_crc", "eager_fault", "mode_full_tensor", "mode_shape"),
    *("profiler_fast", "rm_session"),
)
_RETRACED = ("varying/", "varying_reordered/")
_COPY = re.compile(r"^(COPY [^\n]* FROM stdin);\n(.*?)^\\\.\n", re.MULTILINE | re.DOTALL)


def write_logs(folder):
    """The files that the archive was made from."""
    for name in _SAMPLES:
        copy_of(name, folder / name)
    with zipfile.ZipFile(ROOT / "tests/analysis/tensors/retraced.zip") as packed:
        packed.extractall(folder, [n for n in packed.namelist() if n.startswith(_RETRACED)])
    return folder


def write_twin_logs(folder):
    """Two profiled nights, of which the second was resumed, and a third without a capture."""
    for hour, (night, first_epoch) in enumerate((("first", 0), ("second", 0), ("second", 2))):
        start = START + hour * HOUR
        write_training(folder / night, start, [], [3, 2, 1], first_epoch=first_epoch)
        train, epochs = folder / night / "train", range(first_epoch, first_epoch + 3)
        losses = [scalar("epoch_loss", each, 1.0, start + 10 + each) for each in epochs]
        write_events(train, start, [keras_model({}, start + 0.2), keras_trace(start + 3), *losses])
        write_capture(train, start + 2)
    write_training(folder / "third", START + 3 * HOUR)
    return folder


def restore(url, dump=DUMP):
    """Does what psql would do with the dump."""
    statements, *rest = _COPY.split(lzma.decompress(dump.read_bytes()).decode())
    with psycopg.connect(url) as connection:
        connection.execute(statements)
        for command, rows, statements in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            with connection.cursor().copy(command) as copy:
                copy.write(rows)
            connection.execute(statements)
