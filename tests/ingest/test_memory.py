"""Memory does not grow with the dump."""

import subprocess
import sys

import pytest

from tests.support.dumps import Dump

pytestmark = pytest.mark.slow

# A child's peak starts from its parent's size, so a small process stands in between.
PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_memory(folder, url, thousands_of_traces):
    dump = Dump(folder)
    graph = dump.graph("step")
    for number in range(1000):
        dump.trace(graph, f"op_{number % 100}")
    dump.call(graph)
    traces = dump.write() / dump.path("graph_execution_traces").name
    traces.write_bytes(traces.read_bytes() * thousands_of_traces)
    ingest = [sys.executable, "-m", "archive", "ingest", str(folder), "--db", url]
    return int(subprocess.check_output([sys.executable, "-Sc", PEAK_OF, *ingest]))


def test_ten_times_the_dump_takes_the_same_memory(archive, db_url, tmp_path):
    small = peak_memory(tmp_path / "small", db_url, 25)
    large = peak_memory(tmp_path / "large", db_url, 250)

    assert archive.sql("SELECT count(*) FROM tensors WHERE seq >= 25000").tuples == [(225_000,)]
    assert large < small * 1.2
