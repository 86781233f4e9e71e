"""Runs `tfarchive record` as a process, as its users do."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

from archive.formats.protobuf.messages import DebugEvent
from tests.support.dumps import dump_file, framed, payloads_of
from tests.support.postgres import database_name
from tests.support.samples import copy_of

# On a busy machine, importing TensorFlow alone can take minutes.
PATIENCE_SECONDS = 300


@contextmanager
def recording(db, *arguments, cwd, env=None, launcher=()):
    """It leads a process group of its own, which a test may signal as a terminal would."""
    temporary = cwd / "tmp"
    temporary.mkdir(exist_ok=True)
    with subprocess.Popen(
        [*launcher, sys.executable, "-m", "archive", "record", "--db", db, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "TMPDIR": str(temporary), **(env or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def finish(process, stdin=None):
    stdout, stderr = process.communicate(stdin, timeout=PATIENCE_SECONDS)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def record(db, *arguments, cwd, env=None, stdin=None):
    with recording(db, *arguments, cwd=cwd, env=env) as process:
        return finish(process, stdin)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def suggested_command(stderr):
    program, *arguments = shlex.split(stderr.splitlines()[-1])
    assert program == "tfarchive"
    return arguments


@contextmanager
def outage(postgres, url):
    """The server is up, and turns away every connection to this database."""
    name = database_name(url)
    postgres.administer("ALTER DATABASE {} ALLOW_CONNECTIONS false", name)
    try:
        yield
    finally:
        postgres.administer("ALTER DATABASE {} ALLOW_CONNECTIONS true", name)


def as_if_new(name, destination):
    """A copy of a sample's dump, dated so that it begins after a recording that is started next."""
    folder = copy_of(name, destination)
    path = dump_file(folder, "metadata")
    event = DebugEvent.FromString(payloads_of(path)[0])
    event.wall_time = time.time() + PATIENCE_SECONDS
    path.write_bytes(framed(event.SerializeToString()))
    return folder
