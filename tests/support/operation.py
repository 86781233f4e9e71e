"""Small log trees, and ways to catch an ingest at a known point."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

from archive.db.database import Database
from tests.support.dumps import Dump, dump_file, record_offsets

PATIENCE_SECONDS = 90


def small_dump(folder, steps=3, **choices):
    dump = Dump(folder, **choices)
    graph = dump.graph("step")
    dump.op(graph, "Log", "Log")
    for _ in range(steps):
        dump.trace(graph, "Log")
        dump.call(graph)
    return dump.write()


def damage(folder, suffix="execution"):
    """Spoils the payload of the second record."""
    path = dump_file(folder, suffix)
    data = bytearray(path.read_bytes())
    data[record_offsets(data)[1] + 14] ^= 0xFF
    path.write_bytes(data)
    return folder


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def column(connection, statement):
    return [value for (value,) in connection.execute(statement)]


@contextmanager
def held_mid_batch(url):
    """Ingests stop in their first batch of traces. Call what it yields for their backends."""
    database = Database.resolve(url)
    with database.connect() as holder, database.connect() as onlooker:
        holder.execute("""
            CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NEW; END';
            CREATE TRIGGER hold BEFORE UPDATE OF graph_traces ON run_totals
                FOR EACH ROW EXECUTE FUNCTION hold();
            SELECT pg_advisory_lock(7)
        """)
        yield lambda: column(
            onlooker,
            "SELECT pid FROM pg_locks JOIN pg_database AS d ON d.oid = database"
            " WHERE objid = 7 AND objsubid = 1 AND NOT granted AND datname = current_database()",
        )


class Command:
    def __init__(self, arguments, log):
        self._log = log
        program = [sys.executable, "-m", "archive"]
        with log.open("wb") as stream:
            self.process = subprocess.Popen([*program, *map(str, arguments)], stderr=stream)

    @property
    def stderr(self):
        return self._log.read_text(encoding="utf-8")

    def events(self, name=None):
        """Of a command with --log-format json."""
        lines = map(json.loads, self.stderr.split("\n")[:-1])
        return [line for line in lines if name in (None, line["event"])]

    def terminate(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait()
