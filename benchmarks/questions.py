"""How quickly a large archive answers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from archive import Archive
from benchmarks.harness import Bench, command
from benchmarks.ingestion import Figures

_RUN, _BASELINE = "night-0999", "night-0998"
_SERIES = {"series": "nightly"}
_OP = "layer0/MatMul"
# Dumps of 20,000 ops, profiles of 20,000 ops, and dumps of 963,000 traces.
_LARGE_PAIRS = (
    ("wide_healthy", "wide_graph"),
    ("wide_profile", "wide_profile_again"),
    ("big", "all_nan"),
)
_ROWS_SHOWN = 10

_PAIR_FUNCTIONS = (
    *("compare_runs", "compare_timings", "compare_tensors", "compare_ops", "compare_context"),
    "align_ops",
)
_RELATIONS = (
    f"run_summary WHERE run = '{_RUN}'",
    f"run_history WHERE run = '{_RUN}'",
    "run_history WHERE series = 'nightly'",
    f"op_history WHERE run = '{_RUN}'",
    f"op_history WHERE series = 'nightly' AND op_name = '{_OP}'",
    f"change_points WHERE run = '{_RUN}'",
    "change_points",
    "change_points WHERE series = 'nightly'",
    f"change_points WHERE series = 'nightly' AND op_name = '{_OP}'",
    "recurring_faults",
    *(f"{function}('{_BASELINE}', '{_RUN}')" for function in _PAIR_FUNCTIONS),
    "align_ops('wide_healthy', 'wide_graph')",
    "nonfinite_origins('all_nan')",
    "nonfinite_origins('wide_graph', 'wide_healthy')",
)


def archive_of_runs(bench: Bench) -> Figures:
    with _archive_of(bench, 100) as archive:
        with_hundred = _ask(bench, archive)
        in_sql_with_hundred = _select(bench, archive)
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
        for relation, seconds in _select(bench, archive).items():
            before = in_sql_with_hundred[relation]
            yield f"`{relation}`", f"{seconds * 1000:.0f} ms ({before * 1000:.0f} with 100 runs)"


@contextmanager
def _archive_of(bench: Bench, count: int) -> Iterator[Archive]:
    workloads = bench.workloads
    nights = sorted(workloads.nights(1000).iterdir())[-count:]
    with bench.kept_archive(f"archive_{count}") as archive:
        archive.ingest(*nights, tags=_SERIES, jobs=2)
        recorded = ("all_nan", "wide_graph", "wide_profile", "wide_profile_again")
        for folder in *map(workloads.recorded, recorded), workloads.wide_healthy():
            archive.ingest(folder)
        archive.ingest(workloads.big_dump(), name="big")
        yield archive


def start_up(bench: Bench) -> Figures:
    command(None, "--help")
    seconds = sorted(command(None, "--help").seconds for _ in range(bench.repeats))
    yield "`tfarchive --help`", f"{seconds[len(seconds) // 2]:.2f} s"


def _ask(bench: Bench, archive: Archive) -> dict[str, tuple[float, float]]:
    """The library's time is all the SQL of a command, and fetching its rows."""
    pairs = ((_BASELINE, _RUN), *_LARGE_PAIRS)
    questions: dict[str, Callable[[], object]] = {
        "runs": partial(archive.runs, limit=50),
        "history --tag series=nightly": partial(archive.history, tags=_SERIES),
        f"history {_OP} --tag series=nightly": partial(archive.history, _OP, tags=_SERIES),
        **{
            f"compare {baseline} {run}": partial(archive.compare, baseline, run, limit=_ROWS_SHOWN)
            for baseline, run in pairs
        },
        **{
            f"check {run} --baseline {baseline}": partial(archive.check, run, baseline=baseline)
            for baseline, run in pairs
        },
        f"check {_RUN} --baseline-tag series=nightly": partial(
            archive.check, _RUN, baseline_tags=_SERIES
        ),
        f"check {_RUN}": partial(archive.check, _RUN),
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


def _select(bench: Bench, archive: Archive) -> dict[str, float]:
    """The views and functions as psql would ask them, with all their rows."""
    return {
        relation: bench.median_seconds(partial(archive.sql, f"SELECT * FROM {relation}"))
        for relation in _RELATIONS
    }
