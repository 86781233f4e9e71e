"""The gate's result, for a terminal and for a pull request."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from archive import text
from archive.cli import output
from archive.db.rows import Row
from archive.text.figures import METRIC_LABELS, change, quantity

if TYPE_CHECKING:
    from archive.analysis.check.queries import CheckResult

_FINDINGS_SHOWN = 10


def print_check(result: "CheckResult") -> None:
    output.say(f"{text.words(result.verdict).upper()}: {_subject(result, str)}.")
    output.say(_scope(result))
    output.say()
    lines: list[tuple[str, object]] = []
    for part, rows, more in _by_part(result):
        for index, row in enumerate(rows):
            figures = "  ".join(filter(None, [_what(row, result, str), _values(row)]))
            label = f"{'' if index else part:8}{text.words(row['outcome'])}"
            detail = row["detail"] + _own_level(row, result, str)
            lines.append((label, "  ".join(filter(None, [figures, detail]))))
        if more:
            lines.append(("", f"and {more:,} more; --format csv has them all"))
    output.print_report(lines)


def markdown(result: "CheckResult") -> str:
    lines = [
        f"### tfarchive check: {text.words(result.verdict)}",
        "",
        f"{_subject(result, _code)}. {_scope(result)}",
        "",
        "| part | outcome | what | baseline > run | detail |",
        "|---|---|---|---|---|",
    ]
    for part, rows, more in _by_part(result):
        for row in rows:
            outcome = "**fail**" if row["outcome"] == "fail" else text.words(row["outcome"])
            # Only the details of health quote the user's files and functions.
            quotes_user = part == "health" and row["outcome"] != "pass"
            detail = _code(row["detail"]) if quotes_user else row["detail"]
            detail += _own_level(row, result, _code)
            cells = [part, outcome, _what(row, result, _code), _values(row), detail]
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        if more:
            lines.append(f"| {part} | | and {more:,} more | | |")
    return "\n".join(lines) + "\n"


def _code(given: str) -> str:
    """Only in a code span is text safe from markup, and also from @mentions and automatic links."""
    # Some renderers would let a backslash cancel the one that a table puts before a bar.
    inert = re.sub(r"\\(?=\|)", r"\\ ", text.inert(given))
    fence = "`" * (1 + max(map(len, re.findall("`+", inert)), default=0))
    padding = " " if len(fence) > 1 or not inert or inert.endswith("\\") else ""
    return f"{fence}{padding}{inert}{padding}{fence}"


def _subject(result: "CheckResult", quote: Callable[[str], str]) -> str:
    run, level = quote(result.run), _main_level(result)
    if not level:
        return f"{run} has no baseline"
    subject = f"{run} against {_some_runs(level, result, quote)}"
    if len(level) < len(result.baselines):
        subject += f" (the present level of the last {len(result.baselines)})"
    return subject


def _main_level(result: "CheckResult") -> Sequence[str]:
    """The runs that the first figure was set against. Rows that have others say so."""
    return next(filter(None, result.findings.column("level_runs")), result.baselines)


def _some_runs(runs: Sequence[str], result: "CheckResult", quote: Callable[[str], str]) -> str:
    """Names the runs, which come latest first: each of a few, else their span and its gaps."""
    if len(runs) == 1:
        return quote(runs[0])
    span = result.baselines[result.baselines.index(runs[0]) : result.baselines.index(runs[-1])]
    gaps = [run for run in span if run not in runs]
    if len(gaps) >= len(runs) - 2:
        return f"{len(runs)} runs, {', '.join(map(quote, reversed(runs)))}"
    without = f" without {', '.join(map(quote, reversed(gaps)))}" if gaps else ""
    return f"{len(runs)} runs, {quote(runs[-1])} to {quote(runs[0])}{without}"


def _own_level(row: Row, result: "CheckResult", quote: Callable[[str], str]) -> str:
    if not row["level_runs"] or row["level_runs"] == _main_level(result):
        return ""
    return f" Against {_some_runs(row['level_runs'], result, quote)}."


def _scope(result: "CheckResult") -> str:
    judged = [part for part, outcome in result.outcomes.items() if outcome != "not_judged"]
    rest = [part for part in result.outcomes if part not in judged]
    not_judged = f" Not judged: {', '.join(rest)}." if rest else ""
    return f"Judged: {', '.join(judged) or 'nothing'}.{not_judged}"


def _by_part(result: "CheckResult") -> Iterator[tuple[str, list[Row], int]]:
    """Each part's rows, failures first, and how many rows about ops were left out."""
    for part in result.outcomes:
        rows = [row for row in result.findings if row["part"] == part]
        rows.sort(key=lambda row: row["outcome"] != "fail")
        of_ops = [index for index, row in enumerate(rows) if row["op_name"] is not None]
        left_out = set(of_ops[_FINDINGS_SHOWN:])
        yield part, [row for index, row in enumerate(rows) if index not in left_out], len(left_out)


def _what(row: Row, result: "CheckResult", quote: Callable[[str], str]) -> str:
    if row["op_name"] is None:
        return METRIC_LABELS.get(row["metric"], "")
    if row["metric"] == "fault":
        return quote(f"{row['graph']}/{row['op_name']}")
    device = text.short_device(row["device"])
    is_plain = device == "CPU:0" and len(set(result.findings.column("device")) - {None}) == 1
    return quote(row["op_name"]) + ("" if is_plain else f" on {quote(device)}")


def _values(row: Row) -> str:
    before, after = row["baseline_value"], row["run_value"]
    if before is None or after is None or row["outcome"] == "not_judged":
        return ""
    ratio = f" ({change(after / before - 1)})" if before else ""
    return f"{quantity(before, row['unit'])} > {quantity(after, row['unit'])}{ratio}"
