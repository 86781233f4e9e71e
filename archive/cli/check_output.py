"""Lays out the gate's result, for a terminal, a pull request or a program."""

import re
from enum import StrEnum

from archive import text
from archive.analysis.check.report import Report
from archive.analysis.check.result import CheckResult, Outcome
from archive.cli import output
from archive.cli.junit import junit
from archive.cli.output import Format
from archive.text.lines import Line, and_more


class CheckFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"
    JUNIT = "junit"


def print_check(result: CheckResult, format: CheckFormat, markdown_path: str | None) -> None:
    if format is CheckFormat.JUNIT:
        output.write_document(junit([result]), "-")
    elif format is not CheckFormat.TABLE:
        output.print_rows(result.findings, Format(format))
    elif markdown_path != "-":
        _print_report(result)
    if markdown_path is not None:
        output.write_document(markdown(result), markdown_path)


def _print_report(result: CheckResult) -> None:
    report = Report(result)
    output.say(f"{text.words(result.verdict).upper()}: {report.subject()}.")
    if lead := report.lead():
        output.paragraph(lead)
    output.say(report.scope())
    output.say()
    lines, width = [], max(7, *map(len, result.outcomes)) + 1
    for section in report.sections():
        for index, found in enumerate(section.findings):
            label = f"{'' if index else section.part:{width}}{text.words(found.outcome)}"
            cells = filter(None, [found.what, found.values, found.detail])
            lines.append(Line(label, ["  ".join(cells)]))
        if more := and_more(section.hidden):
            lines.append(Line("", [f"{more}; --format csv has them all"]))
    output.print_lines(lines)
    output.print_notices(result.findings)


def markdown(result: CheckResult) -> str:
    report = Report(result, quote=_code)
    lines = [
        f"### tfarchive check: {text.words(result.verdict)}",
        "",
        *([lead, ""] if (lead := report.lead()) else []),
        f"{report.subject()}. {report.scope()}",
        "",
        "| part | outcome | what | baseline > run | detail |",
        "|---|---|---|---|---|",
    ]
    for section in report.sections():
        for found in section.findings:
            outcome = "**fail**" if found.outcome is Outcome.FAIL else text.words(found.outcome)
            cells = [section.part, outcome, found.what, found.values, found.detail]
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        if more := and_more(section.hidden):
            lines.append(f"| {section.part} | | {more} | | |")
    return "\n".join(lines) + "\n"


def _code(given: str) -> str:
    """Makes a code span, where alone text is safe from markup, @mentions and automatic links."""
    # Some renderers would let a backslash cancel the one that a table puts before a bar.
    inert = re.sub(r"\\(?=\|)", r"\\ ", text.inert(given))
    fence = "`" * (1 + max(map(len, re.findall("`+", inert)), default=0))
    padding = " " if len(fence) > 1 or not inert or inert.endswith("\\") else ""
    return f"{fence}{padding}{inert}{padding}{fence}"
