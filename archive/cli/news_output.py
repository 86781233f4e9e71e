"""Lays out what `check --new` judged and sent."""

from archive import text
from archive.analysis.check.delivery import Deliveries
from archive.analysis.check.new_runs import Judged, NewChecks
from archive.analysis.check.result import Verdict
from archive.analysis.runs.references import some_of
from archive.cli import output
from archive.cli.check_output import CheckFormat, markdown
from archive.cli.junit import junit
from archive.cli.output import Format
from archive.text.lines import Line, labelled


def print_new_checks(checks: NewChecks, format: CheckFormat, markdown_path: str | None) -> None:
    results = [each.result for each in checks.judged]
    if format is CheckFormat.JUNIT:
        known = [each.result.run for each in checks.judged if not each.is_news]
        output.write_document(junit(results, known), "-")
    elif format is not CheckFormat.TABLE:
        output.print_rows(checks.rows, Format(format))
    elif markdown_path != "-":
        output.print_lines(line for each in checks.judged for line in _lines_of(each))
        news = text.plural(len(checks.news), "new failure")
        output.say(f"{text.plural(len(results), 'run')} judged, {news}.")
    if markdown_path is not None:
        output.write_document("\n".join(map(markdown, results)), markdown_path)
    if waiting := checks.unfinished:
        output.notice(f"Still being written, so not judged yet: {some_of(waiting)}.")


def _lines_of(judged: Judged) -> list[Line]:
    stored = judged.stored
    if judged.is_news:
        lines = [*stored["detail"].split("\n"), f"Look further: {stored['next_command']}"]
        return labelled("FAIL", [f"{stored['run']}: {stored['summary']}", *lines])
    if judged.result.verdict is Verdict.FAIL:
        return [Line("repeat", [f"{stored['run']}: {stored['summary']}"])]
    if judged.result.verdict is Verdict.PASS:
        return [Line("pass", [stored["run"]])]
    why = "too little evidence" if judged.result.baselines else "the first of its series"
    return [Line("not judged", [f"{stored['run']}: {why}"])]


def print_deliveries(deliveries: Deliveries) -> None:
    if deliveries.sent:
        output.notice(f"Sent the news of {some_of(deliveries.sent)}.")
    for complaint in deliveries.complaints:
        output.notice(complaint)
