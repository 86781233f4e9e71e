"""Remakes the archives and the exports. In a full clone: python -m tests.db.first_release.make"""

import lzma
import re
import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import psycopg

from archive.db.server.programs import find_programs
from tests.db.first_release import (
    DUMP,
    EXPORT,
    TWINS_DUMP,
    TWINS_EXPORT,
    write_logs,
    write_twin_logs,
)
from tests.support.postgres import running_server
from tests.support.samples import ROOT

COMMIT = "ead5b8e"

_PUBLIC = "relnamespace = 'tfarchive'::regnamespace AND left(relname, 1) <> '_'"
_FUNCTIONS = """
    SELECT proname, proargnames[:pronargs], pronargs - pronargdefaults FROM pg_proc
    WHERE pronamespace = 'tfarchive'::regnamespace AND left(proname, 1) <> '_'
"""
_ARGUMENTS = {
    "run": "'varying'",
    "baseline": "'renamed'",
    "baselines": "'{renamed}'",
    "series": "'nightly'",
}
# What only psql or a later PostgreSQL understands, and the versions that made the dump.
_UNPORTABLE = re.compile(r"^(\\(un)?restrict |SET transaction_timeout |-- Dumped ).*\n", re.M)


def unpack_release(folder):
    info = folder / "tfarchive-0.1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: tfarchive\nVersion: 0.1.0\n")
    packed = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=packed, check=True)
    return folder


def run_release(url, release, *arguments, code=0):
    command = [sys.executable, "-m", "archive", "--db", url, *arguments]
    assert subprocess.run(command, cwd=release, check=False).returncode == code


def fill_with_twins(url, release, logs, exports):
    tfarchive = partial(run_release, url, release)
    tfarchive("ingest", write_twin_logs(logs))
    with psycopg.connect(url) as connection:
        rows = connection.execute("SELECT name FROM tfarchive.runs ORDER BY started_at")
        names = [name for (name,) in rows]
    tfarchive("tag", names[0], "owner=vision")
    tfarchive("tag", names[1], "commit=abc")
    tfarchive("pin", names[1])
    for name in names:
        tfarchive("export", name, "--to", "parquet", "--output", exports)


def fill(url, release, logs, exports):
    tfarchive = partial(run_release, url, release)
    write_logs(logs)
    tfarchive("ingest", logs, "--tag", "series=nightly", code=1)  # One sample is damaged.
    tfarchive("tag", "varying", "owner=vision")
    tfarchive("pin", "mode_full_tensor")
    tfarchive("rename", "control_flow", "renamed")
    tfarchive("export", "varying", "--to", "parquet", "--output", exports)
    tfarchive("prune", "varying_reordered")
    tfarchive("delete", "--yes", "mode_shape")
    add_users_views(url)


def add_users_views(url):
    with psycopg.connect(url) as connection:
        views = connection.execute(
            f"SELECT relname FROM pg_class WHERE relkind = 'v' AND {_PUBLIC}"
        )
        sources = {name: name for (name,) in views}
        for name, parameters, required in connection.execute(_FUNCTIONS).fetchall():
            given = (
                f"{each} => {_ARGUMENTS.get(each, 'NULL')}"
                for place, each in enumerate(parameters or ())
                if place < required or each in _ARGUMENTS
            )
            sources[name] = f"{name}({', '.join(given)})"
        for name, source in sources.items():
            connection.execute(f"CREATE VIEW public.my_{name} AS SELECT * FROM tfarchive.{source}")


def make(fill, dump_path, export_path):
    with tempfile.TemporaryDirectory() as scratch, running_server() as server:
        folder, url = Path(scratch), server.create_empty_database()
        fill(url, unpack_release(folder / "release"), folder / "logs", folder / "exports")
        pg_dump = find_programs(folder).folder / "pg_dump"
        dump = subprocess.check_output([pg_dump, "--no-owner", "--no-privileges", url], text=True)
        portable = _UNPORTABLE.sub("", dump).replace(scratch, "")
        dump_path.write_bytes(lzma.compress(portable.encode(), preset=9))
        with zipfile.ZipFile(export_path, "w", zipfile.ZIP_DEFLATED) as packed:
            for path in sorted((folder / "exports").glob("*/*")):
                packed.write(path, path.relative_to(folder / "exports"))


if __name__ == "__main__":
    make(fill, DUMP, EXPORT)
    make(fill_with_twins, TWINS_DUMP, TWINS_EXPORT)
