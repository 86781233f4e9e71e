"""Times the pages on runs of ten million tensors: python -m benchmarks.pages SCRATCH_HOME

Each run is a short synthetic dump whose last step is then repeated in SQL. They take about 4 GB in
a private server in SCRATCH_HOME, and are kept there for the next time.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx2

from archive import Archive
from archive.db.database import Connection, Database
from archive.db.server import PrivateServer
from archive.db.statistics import refresh_statistics
from tests.support.dumps import Dump
from tests.support.fixtures_web import SIGNED_IN, running_site

TENSORS = 10_000_000
REQUESTS = 5
# Each run's ops, and the first step from which all of them are NaN.
RUNS = {"long": (320, 10), "wide": (20_000, 2)}

REPEAT_LAST_STEP = """
    WITH last AS MATERIALIZED (SELECT * FROM tensors WHERE run_id = {run} AND step = {last})
    INSERT INTO tensors (run_id, output_id, seq, step, wall_time, element_count, zero_count,
        negative_count, execution_seq, rank, is_nonfinite, nan_count, pos_inf_count, neg_inf_count)
    SELECT run_id, output_id, seq + n * {ops}, step + n, wall_time, element_count, zero_count,
        negative_count, execution_seq + n, rank, is_nonfinite, nan_count, pos_inf_count,
        neg_inf_count
    FROM generate_series(1, {more}) AS n, LATERAL (SELECT * FROM last WHERE n > 0 OFFSET 0) t;
    INSERT INTO calls
    SELECT run_id, set_id, seq + n, op_id, function_id, step + n, wall_time + n, wall_time + n - 1
    FROM calls, generate_series(1, {more}) AS n WHERE run_id = {run} AND step = {last};
    UPDATE outputs SET tensor_count = tensor_count + {more}, checked_count = checked_count + {more},
        nonfinite_count = nonfinite_count + {more}, last_step = last_step + {more},
        last_nonfinite_step = last_nonfinite_step + {more}
    WHERE run_id = {run};
    UPDATE run_totals SET tensors = tensors + {more} * ({ops} + 1),
        nonfinite_tensors = nonfinite_tensors + {more} * ({ops} + 1),
        graph_traces = graph_traces + {more} * {ops}
    WHERE run_id = {run};
"""


def build(archive: Archive, name: str, ops: int, first_nan: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        dump = Dump(Path(folder, name))
        graph = dump.graph("train_step")
        names = [f"layer_{number // 8}/op_{number % 8}" for number in range(ops)]
        for number, op in enumerate(names):
            inputs = [f"{names[number - 1]}:0"] if number else []
            dump.op(graph, op, "Tanh", inputs, code=f"h = layer_{number % 200}(h)")
        for step in range(first_nan + 2):
            for op in names:
                dump.trace(graph, op, nan=4 * (step >= first_nan))
            dump.call(graph, nan=4 * (step >= first_nan))
        archive.ingest(dump.write())
    numbers = {"run": archive.resolve(name).run_id, "ops": ops, "last": first_nan + 1}
    with archive.database.connect() as connection:
        connection.execute(REPEAT_LAST_STEP.format(more=TENSORS // ops - first_nan - 2, **numbers))
        refresh_statistics(connection)


def processor_seconds(connection: Connection) -> float:
    """Of this process and of the database's sessions, which other work hardly changes. Linux."""
    sessions = connection.execute(
        "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
    )
    spent = (Path(f"/proc/{pid}/schedstat").read_text().split()[0] for (pid,) in sessions)
    return time.process_time() + sum(map(int, spent)) / 1e9


def main(home: Path) -> None:
    database = Database(PrivateServer(home.resolve()))
    with Archive(database) as archive:
        for name, shape in RUNS.items():
            if not archive.runs(name):
                build(archive, name, *shape)
    paths = ["/", "/history", "/faults"]
    for name, (ops, _) in RUNS.items():
        late = TENSORS // ops - 50
        with Archive(database) as archive:
            op_id = archive.heat_map(name, offset=ops // 2, only_nonfinite=False).outputs[0][
                "op_id"
            ]
        views = ["", f"?step={late}&offset={ops - 50}", f"/tensor?op={op_id}&step={late}"]
        paths += [f"/runs/{name}{view}" for view in views]
    # Parallel workers end with their query, so their time could not be counted.
    os.environ["PGOPTIONS"] = "-c max_parallel_workers_per_gather=0"
    with (
        running_site(database.conninfo) as site,
        httpx2.Client(trust_env=False, timeout=None, headers=SIGNED_IN) as client,
        database.connect() as connection,
    ):
        print("elapsed  processor  (medians, in seconds)")
        for path in paths:
            elapsed, processor = [], []
            for _ in range(REQUESTS):
                spent, started = processor_seconds(connection), time.perf_counter()
                client.get(site + path).raise_for_status()
                elapsed.append(time.perf_counter() - started)
                processor.append(processor_seconds(connection) - spent)
            print(f"{statistics.median(elapsed):7.3f}  {statistics.median(processor):9.3f}  {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
