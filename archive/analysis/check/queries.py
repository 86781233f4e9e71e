"""Runs the gate. 66_check_run.sql decides."""

from collections.abc import Iterable, Mapping

from psycopg.types.json import Jsonb

from archive.analysis.check.result import CheckResult, Part, Verdict
from archive.analysis.compare.queries import select_from, set_metric_thresholds
from archive.analysis.compare.thresholds import Thresholds
from archive.analysis.faults.finding import Severity
from archive.analysis.faults.queries import read_findings
from archive.analysis.runs.queries import timing_notices
from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.errors import UsageError


def check_run(
    db: Client,
    run: RunRef,
    baseline: RunRef | None,
    baseline_tags: Mapping[str, str] | None,
    last: int | None,
    parts: Iterable[str] | None,
    accept: Iterable[str],
    thresholds: Thresholds,
) -> CheckResult:
    """Calls the SQL function check_run, which has the default of whatever is None."""
    if baseline is not None and last is not None:
        raise UsageError("A number of earlier runs goes with a baseline tag, not a baseline.")
    with db.snapshot():
        set_metric_thresholds(db, thresholds)
        name = resolve(db, run).name
        tags = {key: str(value) for key, value in (baseline_tags or {}).items()}
        arguments = {
            "run": name,
            "baseline": None if baseline is None else resolve(db, baseline).name,
            "baseline_tags": Jsonb(tags),
            "last": last,
            "parts": None if parts is None else listed(parts),
            "accepted_ops": listed(accept),
            **thresholds.for_check(),
        }
        findings = db.query(select_from("check_run", arguments), arguments)
        first = findings[0]
        ids = [resolve(db, each).run_id for each in (name, *first["baselines"])]
        findings = findings.with_notices(*timing_notices(db, ids[:2]))
        is_relevant = {Part.HEALTH, Part.LEARNING, Part.METRICS} & set(findings.column("part"))
        wrong = read_findings(db, ids[0], ids[1:]) if is_relevant else ()
    lead = next((each for each in wrong if each.is_new or each.severity != Severity.NOTE), None)
    return CheckResult(name, tuple(first["baselines"]), Verdict(first["verdict"]), findings, lead)


def listed(given: Iterable[str]) -> list[str]:
    """One name may stand for a list of it."""
    return [given] if isinstance(given, str) else [str(name) for name in given]
