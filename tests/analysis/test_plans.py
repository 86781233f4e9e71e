"""No statement takes quadratic time on a run whose rows the planner has not sampled."""

import json

import psycopg
import pytest

from archive import Archive
from archive.db import statistics
from archive.db.connections import ArchiveConnection
from tests.support.dumps import Dump
from tests.support.postgres import ON_CITUS, database_name
from tests.support.profiles import CPU, row, step_stats

OPS, STEPS = 1200, 5
# Ten times the largest table, and a twenty-fourth of all pairs of ops.
MOST_ROWS = 10 * OPS * STEPS
EXPLAINING = {
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_min_duration": 0,
    "auto_explain.log_analyze": "on",
    "auto_explain.log_timing": "off",
    "auto_explain.log_nested_statements": "on",
    "auto_explain.log_format": "json",
    "auto_explain.log_level": "notice",
}
VIEWS_OF_RUNS = """
    SELECT table_name::text FROM information_schema.columns NATURAL JOIN information_schema.views
    WHERE table_schema = 'tfarchive' AND column_name = 'run' AND table_name !~ '^_'
"""


def profiled(folder, ops, night):
    folder.mkdir()
    for step in range(STEPS):
        start = night * 10**9 + step * 10**6
        rows = [
            row(f"op{n}", start + n * 20, 5 + (n + step) % 7, f"op{n} = Neg(op{n - 1})")
            for n in range(ops)
        ]
        (folder / f"step_{step}.pb").write_bytes(step_stats((CPU, *rows)).SerializeToString())
    return folder


def dumped(folder, ops, night):
    """On every second night, its last step is NaN."""
    dump = Dump(folder, started=1_700_000_000 + night * 86_400)
    graph = dump.graph("step")
    for n in range(ops):
        dump.op(graph, f"op{n}", "Log", [f"op{n - 1}:0"] if n else [], code=f"line {n}")
    for step in range(STEPS):
        nan = night % 2 * (step == STEPS - 1)
        for n in range(ops):
            dump.trace(graph, f"op{n}", nan=nan)
        dump.call(graph, nan=nan)
    return dump.write()


def rows_handled(node):
    """The most rows that any one step of the plan gave or threw away, over all its loops."""
    rows = sum(count for key, count in node.items() if key.startswith(("Actual Rows", "Rows Rem")))
    return max([rows * node["Actual Loops"], *map(rows_handled, node.get("Plans", ()))])


@pytest.fixture
def explain(postgres, db_url, monkeypatch):
    """Once it is called, it collects the plan of every statement on new connections."""
    plans, set_up = [], ArchiveConnection.set_up

    def note(notice):
        if "  plan:" in (message := notice.message_primary):
            plans.append(json.loads(message.partition("plan:")[2]))

    def listening(connection, *args):
        connection.add_notice_handler(note)
        set_up(connection, *args)

    def start():
        try:
            postgres.administer("LOAD 'auto_explain'")
        except psycopg.errors.UndefinedFile:
            pytest.skip("the server lacks auto_explain")
        for name, value in EXPLAINING.items():
            postgres.administer(f"ALTER DATABASE {{}} SET {name} = {value}", database_name(db_url))
        monkeypatch.setattr(ArchiveConnection, "set_up", listening)
        return plans

    return start


@pytest.mark.slow
@pytest.mark.skipif(ON_CITUS, reason="the workers make their own plans")
@pytest.mark.parametrize("write", [profiled, dumped])
def test_wide_runs_after_narrow_ones(db_url, connection, explain, tmp_path, monkeypatch, write):
    with Archive(db_url) as archive:
        for night in range(4):
            archive.ingest(write(tmp_path / f"narrow{night}", 20, night))
    connection.execute("ANALYZE")
    # As when another ingest holds the tables that would be sampled.
    monkeypatch.setattr(statistics, "_REFRESH", "SELECT")
    plans = explain()

    with Archive(db_url) as archive:
        for night, name in enumerate(["baseline", "run"], 4):
            archive.ingest(write(tmp_path / name, OPS, night))
        archive.compare("baseline", "run")
        archive.check("run", baseline="baseline")
        archive.why("run")
        archive.history()
        for view in archive.sql(VIEWS_OF_RUNS).column("table_name"):
            archive.sql(f"SELECT * FROM {view} WHERE run = 'run'")
        archive.verify("run")

    handled = [(rows_handled(plan["Plan"]), plan["Query Text"]) for plan in plans]
    assert max(handled)[0] >= OPS
    assert [each for each in handled if each[0] > MOST_ROWS] == []
