"""An archive and an export that release 0.1 really wrote. make.py remakes them."""

import lzma
import re
import zipfile
from pathlib import Path

import psycopg

from tests.support.samples import ROOT, copy_of

DUMP = Path(__file__).with_name("archive.sql.xz")
EXPORT = Path(__file__).with_name("export.zip")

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


def restore(url):
    """Does what psql would do with the dump."""
    statements, *rest = _COPY.split(lzma.decompress(DUMP.read_bytes()).decode())
    with psycopg.connect(url) as connection:
        connection.execute(statements)
        for command, rows, statements in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            with connection.cursor().copy(command) as copy:
                copy.write(rows)
            connection.execute(statements)
