"""How quickly a large archive answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from archive import Archive
from benchmarks.harness import Bench, command
from benchmarks.ingestion import Figures

# The newest nights are the lowest numbers.
_RUN, _BASELINE = "night-0000", "night-0001"


def archive_of_runs(bench: Bench) -> Figures:
    with _archive_of(bench, 100) as archive:
        with_hundred = _ask(bench, archive)
    with _archive_of(bench, 1000) as archive:
        nights = bench.workloads.nights(1000)
        [(runs, tensors)] = archive.sql("SELECT count(*), sum(tensors) FROM run_totals").tuples
        yield "the archive", f"{runs:,} runs, {tensors:,} tensors"
        rescan = bench.median_seconds(partial(command, archive, "ingest", nights))
        yield "scanning 1,000 unchanged runs", f"{rescan:.2f} s"
        for label, (in_sql, as_command) in _ask(bench, archive).items():
            before = with_hundred[label][0]
            yield (
                f"`{label}`",
                f"{in_sql * 1000:.0f} ms in the library ({before * 1000:.0f} with 100 runs),"
                f" {as_command:.2f} s as a command",
            )


@contextmanager
def _archive_of(bench: Bench, count: int) -> Iterator[Archive]:
    workloads = bench.workloads
    nights = sorted(workloads.nights(1000).iterdir())[:count]
    with bench.kept_archive(f"archive_{count}") as archive:
        archive.ingest(*nights, tags={"series": "nightly"}, jobs=2)
        archive.ingest(workloads.recorded("all_nan"), workloads.recorded("wide_graph"))
        yield archive


def start_up(bench: Bench) -> Figures:
    command(None, "--help")
    seconds = sorted(command(None, "--help").seconds for _ in range(bench.repeats))
    yield "`tfarchive --help`", f"{seconds[len(seconds) // 2]:.2f} s"


def _ask(bench: Bench, archive: Archive) -> dict[str, tuple[float, float]]:
    """The library's time is all the SQL of a command, and fetching its rows."""
    series = {"series": "nightly"}
    questions = {
        "runs": partial(archive.runs, limit=50),
        "history --tag series=nightly": partial(archive.history, tags=series),
        f"compare {_BASELINE} {_RUN}": partial(archive.compare, _BASELINE, _RUN),
        f"check {_RUN} --baseline {_BASELINE}": partial(archive.check, _RUN, baseline=_BASELINE),
        f"check {_RUN} --baseline-tag series=nightly": partial(
            archive.check, _RUN, baseline_tags=series
        ),
        f"why {_RUN}": partial(archive.why, _RUN),
        "why all_nan": partial(archive.why, "all_nan"),
        "why wide_graph": partial(archive.why, "wide_graph"),
    }
    return {
        label: (
            bench.median_seconds(ask),
            bench.median_seconds(partial(command, archive, *label.split())),
        )
        for label, ask in questions.items()
    }
