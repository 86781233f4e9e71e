"""Puts the rows of compare_metrics into words, for the command and the page alike."""

from collections.abc import Iterator, Sequence

from archive.analysis.compare.comparison import Conclusion, Part, Verdict
from archive.analysis.compare.report import listed
from archive.db.rows import Row, Rows
from archive.text import plural
from archive.text.figures import before_and_after, metric_step

_CHANGES = (Verdict.WORSE, Verdict.BETTER, Verdict.CHANGED)


def on_metrics(rows: Rows, parameters: Sequence[str]) -> Conclusion:
    """Names the gravest change and where its curves part, then the `parameters` that differ."""
    judged = rows.where(lambda row: row["verdict"] != Verdict.UNKNOWN)
    changed = judged.where(lambda row: row["verdict"] in _CHANGES)
    if changed:
        sentences = list(_of_changes(changed))
    elif judged:
        sentences = list(_of_agreement(judged))
    elif rows:
        sentences = [f"Nothing could be compared. {rows[0]['label']}: {rows[0]['note']}"]
    else:
        sentences = ["Neither run logged metrics."]
    if judged and judged[0]["baseline_last_step"] != judged[0]["run_last_step"]:
        first = judged[0]
        ends = [metric_step(first["name"], first[f"{s}_last_step"]) for s in ("baseline", "run")]
        sentences.append(f"The baseline ends at {ends[0]}, and the run at {ends[1]}.")
    if parameters:
        sentences.append(f"Parameters: {listed(parameters)}.")
    return Conclusion(Part.METRICS, " ".join(sentences), bool(changed))


def notes(rows: Rows) -> Iterator[str]:
    """Each note once, after the metrics that it is about."""
    for note in dict.fromkeys(filter(None, rows.column("note"))):
        yield f"{listed([row['label'] for row in rows if row['note'] == note], 3)}: {note}"


def _of_changes(changed: Rows) -> Iterator[str]:
    first = changed[0]
    values = f": {_values(first)}" if first["note"] is None else ""
    yield f"{first['label']} {_verb(first['verdict'], 1)}{values}."
    if first["note"]:
        yield first["note"]
    if first["parted_step"] is not None:
        until = first["identical_until"]
        same = "" if until is None else f"are identical up to {_step(first, until)}, and "
        yield f"The curves {same}part at {_step(first, first['parted_step'])}."
    rest = changed.column("verdict")[1:]
    if counts := [f"{n:,} {_verb(each, n)}" for each in _CHANGES if (n := rest.count(each))]:
        yield f"Of the other metrics, {', '.join(counts)}."


def _of_agreement(judged: Rows) -> Iterator[str]:
    first, count = judged[0], plural(len(judged), "metric")
    if all(row["identical_until"] == row["step"] for row in judged):
        yield f"The curves are identical, in {count}."
        return
    yield f"No change in {count} is beyond what noise could explain."
    yield f"{first['label']}: {_values(first)}."
    if first["identical_until"] is not None:
        yield f"Its curves are identical up to {_step(first, first['identical_until'])}."


def _verb(verdict: str, count: int) -> str:
    return verdict if verdict == Verdict.CHANGED else f"{'is' if count == 1 else 'are'} {verdict}"


def _values(row: Row) -> str:
    values = before_and_after(row["baseline_value"], row["run_value"], None)
    return f"{values} at {_step(row, row['step'])}"


def _step(row: Row, step: int) -> str:
    return metric_step(row["name"], step)
