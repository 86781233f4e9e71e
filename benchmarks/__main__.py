"""Prints the figures of docs/performance.md as a Markdown table."""

import argparse
from pathlib import Path

from benchmarks import captures, comparisons, increments, ingestion, profiles, questions, scalars
from benchmarks.harness import Bench
from benchmarks.workloads import Workloads

PARTS = {
    "traces": ingestion.traces,
    "eager": ingestion.eager,
    "eager-keras": ingestion.eager_keras,
    "values": ingestion.values,
    "increments": increments.growing_dumps,
    "wide-increments": increments.wide_graph,
    "small-profiles": profiles.small_profiles,
    "large-profiles": profiles.large_profiles,
    "capture": captures.large_capture,
    "scalars": scalars.sweep,
    "curves": scalars.curves,
    "compare-long": comparisons.long_dumps,
    "compare-wide": comparisons.wide_graphs,
    "archive": questions.archive_of_runs,
    "start-up": questions.start_up,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--tensorflow", required=True, help="a Python that has TensorFlow")
    parser.add_argument("--xprof", help="a Python that has XProf, to compare captures with")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("build/benchmarks"),
        help="where to keep 20 GB of inputs",
    )
    parser.add_argument("--repeats", type=int, default=5, help="tries behind each median")
    parser.add_argument("--only", action="append", choices=PARTS, help="may be repeated")
    arguments = parser.parse_args()
    workloads = Workloads(arguments.folder.absolute(), arguments.tensorflow)
    bench = Bench(workloads, arguments.repeats, arguments.xprof)
    print("| work | result |\n|---|---|")
    for part in arguments.only or PARTS:
        for label, result in PARTS[part](bench):
            print(f"| {label} | {result} |", flush=True)


if __name__ == "__main__":
    main()
