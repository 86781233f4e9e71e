"""The gate: whether a run is worse than its baseline."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from psycopg.types.json import Jsonb

from archive.analysis.compare.thresholds import DEFAULTS, Thresholds
from archive.analysis.compare.timing import select_from
from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Rows
from archive.errors import ExitCode, UsageError


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    TOO_LITTLE_EVIDENCE = "too_little_evidence"

    @property
    def exit_code(self) -> ExitCode:
        return {
            Verdict.PASS: ExitCode.DONE,
            Verdict.FAIL: ExitCode.FINDING,
            Verdict.TOO_LITTLE_EVIDENCE: ExitCode.TOO_LITTLE_EVIDENCE,
        }[self]


@dataclass(frozen=True)
class CheckResult:
    """`findings` are the rows of check_run, and `baselines` has the latest run first. Each
    finding's `level_runs` are those of them that its figure was set against."""

    run: str
    baselines: tuple[str, ...]
    verdict: Verdict
    findings: Rows

    @property
    def outcomes(self) -> dict[str, str]:
        """For each part that was looked at: fail, pass or not_judged."""
        return {row["part"]: row["part_outcome"] for row in self.findings}


def check_run(
    db: Client,
    run: RunRef,
    baseline: RunRef | None = None,
    *,
    baseline_tags: Mapping[str, str] | None = None,
    last: int | None = None,
    parts: Iterable[str] | None = None,
    accept: Iterable[str] = (),
    thresholds: Thresholds = DEFAULTS,
) -> CheckResult:
    """Against one run, or against the `last` earlier runs that have `baseline_tags`.

    Of several runs, the baseline of each figure is those that are at its present level.
    Unasked, it judges the parts that it can. Each of `parts` (health, step, ops, memory) must
    be judged for a pass. `accept` has names of ops, with `*` for any text, that may get worse.
    """
    if baseline is not None and last is not None:
        raise UsageError("A number of earlier runs goes with a baseline tag, not a baseline.")
    with db.snapshot():
        name = resolve(db, run).name
        tags = {key: str(value) for key, value in (baseline_tags or {}).items()}
        given = {
            "run": name,
            "baseline": None if baseline is None else resolve(db, baseline).name,
            "baseline_tags": Jsonb(tags),
            "last": last,
            "parts": None if parts is None else _names(parts),
            "accepted_ops": _names(accept),
            **thresholds.given(),
        }
        arguments = {key: value for key, value in given.items() if value is not None}
        findings = db.query(select_from("check_run", arguments), arguments)
    first = findings[0]
    return CheckResult(name, tuple(first["baselines"]), Verdict(first["verdict"]), findings)


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given]
