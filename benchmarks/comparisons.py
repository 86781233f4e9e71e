"""How long `compare` takes on large runs, against `runs`, which is little more than starting up."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from benchmarks.harness import Bench, command
from benchmarks.ingestion import Figures


def long_dumps(bench: Bench) -> Figures:
    recorded = bench.workloads.recorded
    baseline = recorded("healthy")
    others = {
        "equal": bench.workloads.twin(baseline),
        "NaN from step 10": recorded("all_nan"),
        "NaN from step 2,990": recorded("late_nan"),
        "another seed": recorded("other_seed"),
        "100 steps shorter": recorded("shorter"),
        "an op added": recorded("edited"),
    }
    yield from _against(bench, "dumps of 963,000 traces", baseline, others)


def wide_graphs(bench: Bench) -> Figures:
    recorded = bench.workloads.recorded
    baseline = bench.workloads.wide_healthy()
    others = {"equal": bench.workloads.twin(baseline), "NaN from step 10": recorded("wide_graph")}
    yield from _against(bench, "dumps of 20,000 ops", baseline, others)
    again = {"a repeat": recorded("wide_profile_again")}
    yield from _against(bench, "profiles of 20,000 ops", recorded("wide_profile"), again)


def _against(bench: Bench, what: str, baseline: Path, others: Mapping[str, Path]) -> Figures:
    """The two commands take turns, so that a change in the machine's speed hits both."""
    with bench.empty_archive() as archive:
        for folder in (baseline, *others.values()):
            archive.ingest(folder, name=folder.name)
        for case, folder in others.items():
            turns = [
                (command(archive, "runs"), command(archive, "compare", baseline.name, folder.name))
                for _ in range(bench.repeats)
            ]
            listing = statistics.median(cost.seconds for cost, _ in turns)
            seconds = statistics.median(cost.seconds for _, cost in turns)
            peak = max(cost.peak_megabytes for _, cost in turns)
            yield (
                f"`compare`, {what}: {case}",
                f"{seconds:.2f} s, {peak:.0f} MB, {seconds / listing:.1f} times `runs`",
            )
