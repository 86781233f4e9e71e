"""Puts the gate's result into words, for a terminal and a pull request alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from archive import text
from archive.analysis.check.result import CheckResult, Outcome, Part
from archive.analysis.faults.wording import sentence
from archive.db.rows import Row
from archive.text.figures import METRIC_LABELS, before_and_after

_OPS_SHOWN = 10
# Where the whole step failed, its finding tells the story, and the ops are examples.
_OPS_SHOWN_UNDER_STEP = 3


@dataclass(frozen=True)
class Finding:
    """A row of check_run in words. `what` and `values` may be empty."""

    outcome: Outcome
    what: str
    values: str
    detail: str

    @property
    def sentence(self) -> str:
        return ": ".join(filter(None, [f"{self.what} {self.values}".strip(), self.detail]))


@dataclass(frozen=True)
class Section:
    """A part's findings, failures first, and how many more about ops or metrics were left out."""

    part: str
    findings: list[Finding]
    hidden: int


@dataclass(frozen=True)
class Report:
    """The wording of one result. All that comes from the user passes through `quote`."""

    result: CheckResult
    quote: Callable[[str], str] = str

    def subject(self) -> str:
        """Says which run was checked against which."""
        run, level, baselines = self.quote(self.result.run), self._main_level, self.result.baselines
        if not level:
            return f"{run} has no baseline"
        subject = f"{run} against {self._runs(level)}"
        if len(level) < len(baselines):
            subject += f" (the present level of the last {len(baselines)})"
        return subject

    def lead(self) -> str | None:
        """Says what is wrong, in the model's own terms."""
        if (first := self.result.lead) is None:
            return None
        return sentence(first, self.quote) + (" That is not new." if first.is_new is False else "")

    def scope(self) -> str:
        """Says which parts were judged."""
        outcomes = self.result.outcomes
        judged = [part for part, outcome in outcomes.items() if outcome != Outcome.NOT_JUDGED]
        rest = [part for part in outcomes if part not in judged]
        not_judged = f" Not judged: {', '.join(rest)}." if rest else ""
        return f"Judged: {', '.join(judged) or 'nothing'}.{not_judged}"

    def sections(self) -> Iterator[Section]:
        """The parts, with those that failed first."""
        outcomes = self.result.outcomes
        for part in sorted(outcomes, key=lambda part: outcomes[part] != Outcome.FAIL):
            rows = [row for row in self.result.findings if row["part"] == part]
            rows.sort(key=lambda row: row["outcome"] != Outcome.FAIL)
            named = "metric" if part == Part.METRICS else "op_name"
            of_ops = [index for index, row in enumerate(rows) if row[named] is not None]
            is_told = part in (Part.OPS, Part.MEMORY) and outcomes.get(Part.STEP) == Outcome.FAIL
            hidden = set(of_ops[_OPS_SHOWN_UNDER_STEP if is_told else _OPS_SHOWN :])
            shown = [self.finding(row) for index, row in enumerate(rows) if index not in hidden]
            yield Section(part, shown, len(hidden))

    @property
    def _main_level(self) -> Sequence[str]:
        """The runs that the first figure was set against. Findings that have others say so."""
        return next(filter(None, self.result.findings.column("level_runs")), self.result.baselines)

    def finding(self, row: Row) -> Finding:
        outcome, detail = Outcome(row["outcome"]), row["detail"]
        # Only the details of health and learning name the user's files and functions.
        is_named = outcome is not Outcome.PASS or row["op_name"]
        if row["part"] in (Part.HEALTH, Part.LEARNING) and is_named:
            detail = self.quote(detail)
        if row["level_runs"] and row["level_runs"] != self._main_level:
            detail += f" Against {self._runs(row['level_runs'])}."
        before, after = row["baseline_value"], row["run_value"]
        has_values = None not in (before, after) and outcome is not Outcome.NOT_JUDGED
        values = before_and_after(before, after, row["unit"]) if has_values else ""
        return Finding(outcome, self._what(row), values, detail)

    def _what(self, row: Row) -> str:
        if row["part"] == Part.METRICS:
            return self.quote(row["metric"]) if row["metric"] else ""
        if row["op_name"] is None or row["part"] == Part.LEARNING:
            return METRIC_LABELS.get(row["metric"], "")
        if row["metric"] == "fault":
            return self.quote(f"{row['graph']}/{row['op_name']}")
        device = text.short_device(row["device"])
        is_only_device = len(set(self.result.findings.column("device")) - {None}) == 1
        place = "" if device == "CPU:0" and is_only_device else f" on {self.quote(device)}"
        return self.quote(row["op_name"]) + place

    def _runs(self, runs: Sequence[str]) -> str:
        """Names the runs, which come latest first: each of a few, else their span and its gaps."""
        quote, baselines = self.quote, self.result.baselines
        if len(runs) == 1:
            return quote(runs[0])
        span = baselines[baselines.index(runs[0]) : baselines.index(runs[-1])]
        gaps = [run for run in span if run not in runs]
        if len(gaps) >= len(runs) - 2:
            return f"{len(runs)} runs, {', '.join(map(quote, reversed(runs)))}"
        without = f" without {', '.join(map(quote, reversed(gaps)))}" if gaps else ""
        return f"{len(runs)} runs, {quote(runs[-1])} to {quote(runs[0])}{without}"
