"""Stored runs are analysed again only when ANALYSIS_VERSION is raised, so that is not forgotten."""

import hashlib
import json
import os
from collections import defaultdict
from pathlib import Path

import psycopg

from archive.db.analysis_version import ANALYSIS_VERSION
from archive.db.run_tables import RECORDED_TABLES

RECORDED = Path(__file__).with_name("analysis_results.json")
HOW_TO_RECORD = f"run TFARCHIVE_RECORD_ANALYSIS=1 pytest tests/analysis/{Path(__file__).name}"

# Those whose declarations say that they hold something derived, and those that hold steps.
TABLES = [
    table.name
    for table in RECORDED_TABLES
    if table.info.get("is_reproducible", True)
    and table.name != "run_sizes"  # It depends on how the server compresses.
    and (
        table.name.startswith(("origin", "calls", "executions", "outputs"))
        or any(each.comment.endswith("Derived.") for each in (table, *table.columns.values()))
    )
]


def results(url):
    """A hash for each run. Floats are rounded, since libraries differ in their last digits."""
    lines = defaultdict(list)
    with psycopg.connect(url, options="-c search_path=tfarchive") as connection:
        for table in TABLES:
            for run, row in connection.execute(
                "SELECT r.name, (jsonb_strip_nulls(to_jsonb(t)) - 'run_id' - 'output_id')::text"
                f" FROM {table} AS t JOIN runs AS r USING (run_id)"
            ):
                rounded = json.loads(row, parse_float=lambda number: f"{float(number):.6g}")
                lines[run].append(f"{table} {json.dumps(rounded, sort_keys=True)}")
    return {
        run: hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest()[:16]
        for run, rows in sorted(lines.items())
    }


def test_the_results_on_the_samples_change_only_with_the_version(samples_url):
    found = results(samples_url)
    if os.environ.get("TFARCHIVE_RECORD_ANALYSIS"):
        record = {"version": ANALYSIS_VERSION, "runs": found}
        RECORDED.write_text(json.dumps(record, indent=1) + "\n")
    recorded = json.loads(RECORDED.read_text())

    assert recorded["version"] == ANALYSIS_VERSION, f"For the new version, {HOW_TO_RECORD}"
    changed = [run for run, hashed in recorded["runs"].items() if found.get(run) != hashed]
    assert not changed, f"Raise ANALYSIS_VERSION, unless it is unreleased, and {HOW_TO_RECORD}"
