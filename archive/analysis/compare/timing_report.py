"""Puts the verdicts on time and memory into words, for the command and the page alike."""

from collections.abc import Iterable, Iterator, Mapping

from archive import text
from archive.analysis.compare.comparison import MEMORY_CHANGES, TIME_CHANGES, Verdict
from archive.analysis.compare.report import listed
from archive.db.rows import Row, Rows
from archive.text.figures import METRIC_LABELS

_MEMORY = ("peak_memory", "allocated_memory")
_INPUT_GRAPH = "(profile: input)"
_OPS_NAMED = 3
# With no op to name, these many of the largest movers show that the ops were looked at.
_UNCHANGED_OPS_SHOWN = 3
# From this size on, a difference beside the word "unchanged" looks like a mistake.
_STRIKING_CHANGE = 0.1
# A further cause, or an op, is named in the conclusion if it has this share of the step's change.
_NOTABLE_CAUSE = 0.25
_NOTABLE_OP = 0.1
# An op that was added or removed is listed if it has this share of the step.
_LEAST_UNPAIRED_OP = 0.01

MEDIANS = "Figures are medians of steps without warm-up"


def conclusion(
    figures: Rows, ops: Rows, causes: Rows, parts: str, *, is_any_unchanged: bool
) -> str:
    """Sums up the figures, the causes of a change in the step, and the ops that changed."""
    by_metric = {row["metric"]: row for row in figures}
    sentences = [
        _on_whole_step(by_metric, parts, has_ops=bool(ops)),
        *_on_causes(causes),
        *_on_ops(ops, causes, is_any_unchanged=is_any_unchanged),
        *_on_memory(by_metric, ops),
    ]
    return " ".join(sentences)


def notable_ops(figures: Rows, ops: Rows) -> Rows:
    """The ops that changed, and a few that did not.

    Under a run-wide shift every op has moved, and to list unchanged ones would seem to blame them.
    """
    top = 0 if _run_wide_shift(figures) else _UNCHANGED_OPS_SHOWN
    no_change = (Verdict.UNCHANGED, Verdict.TOO_FEW_SAMPLES)
    step_us = max((f["run_value"] or 0 for f in figures if f["metric"] == "step_time"), default=0)

    def is_trifle(op: Row) -> bool:
        is_unpaired = None in (op["baseline_us"], op["run_us"])
        return is_unpaired and abs(op["gained_us"]) < _LEAST_UNPAIRED_OP * step_us

    comparable = ops.where(lambda op: op["gained_us"] is not None and not is_trifle(op))
    return comparable.where(lambda op: op["rank"] <= top or op["verdict"] not in no_change)


def notes(figures: Rows) -> Iterator[str]:
    """Each distinct note once, after the names of the figures that it is about."""
    for note in dict.fromkeys(filter(None, figures.column("note"))):
        labels = [METRIC_LABELS[row["metric"]] for row in figures if row["note"] == note]
        yield f"{', '.join(labels)}: {note}"


def steps(row: Row) -> str | None:
    """How many steps each side's figure rests on. A shift's samples are ops, so it has none."""
    if row.get("unit") == "factor":
        return None
    return f"{text.count(row['baseline_samples'])}, {text.count(row['run_samples'])}"


def why_unchanged(rows: Iterable[Row]) -> str | None:
    """Explains "unchanged", if one of the figures or ops seems to contradict that verdict."""
    if not any(
        row["verdict"] == Verdict.UNCHANGED
        and abs(row["change"] or 0) >= _STRIKING_CHANGE
        and not row.get("note")
        for row in rows
    ):
        return None
    return (
        "Unchanged means that no change could be shown: a difference is within the noise or a"
        " run-wide shift, or under a threshold, such as the least share of the step."
    )


def _run_wide_shift(figures: Rows) -> Row | None:
    shifts = (row for row in figures if row["metric"] == "run_wide_shift")
    return next((row for row in shifts if row["verdict"] in TIME_CHANGES), None)


def _on_whole_step(figures: Mapping[str, Row], parts: str, *, has_ops: bool) -> str:
    profiled, dumped = figures.get("step_time"), figures.get("dump_step_time")
    if dumped and dumped["verdict"] != Verdict.UNKNOWN and not has_ops:
        return _on_step("Under the debugger, whose times are noisy, the step", dumped, "")
    if profiled and dumped and profiled["verdict"] == dumped["verdict"] == Verdict.UNKNOWN:
        return (
            "Times cannot be compared: one run was profiled and the other ran under the debugger."
        )
    if step := profiled or dumped:
        return _on_step("The step", step, parts)
    return "Neither run has timings; `tfarchive record --mode profile` captures them."


def _on_causes(causes: Rows) -> Iterator[str]:
    for cause in causes:
        if cause["rank"] == 1 or cause["share"] >= _NOTABLE_CAUSE:
            yield from filter(None, [cause["detail"], cause["advice"]])


def _on_ops(ops: Rows, causes: Rows, *, is_any_unchanged: bool) -> Iterator[str]:
    """Names the ops that changed, unless their layers are named or they hardly bear on the step."""
    leading = causes[0]["cause"] if causes else None
    least = _NOTABLE_OP * abs(sum(causes.column("gained_us")))
    changed = [op for op in ops if op["verdict"] in TIME_CHANGES]
    # The wait for input is a cause of its own.
    notable = [
        op for op in changed if abs(op["gained_us"]) >= least and op["graph"] != _INPUT_GRAPH
    ]
    for verdict in TIME_CHANGES:
        found = [op for op in notable if op["verdict"] == verdict]
        if len(found) == 1:
            yield f"{found[0]['op_name']} is {_speed_change(found[0])}."
        elif found and leading != "ops":
            yield f"{len(found):,} ops are {verdict}: {_names(found)}."
    if not changed and not causes and is_any_unchanged:
        yield "No op is slower or faster."


def _on_step(subject: str, step: Row, parts: str) -> str:
    if step["verdict"] in TIME_CHANGES:
        return f"{subject} is {_speed_change(step)}{parts}."
    if step["verdict"] == Verdict.UNCHANGED and step["note"]:
        return f"{subject} measures {_speed_change(step)}, but that is within the noise."
    if step["verdict"] == Verdict.UNCHANGED:
        return f"{subject} time is unchanged."
    return f"{subject} time cannot be judged. {step['note']}"


def _on_memory(figures: Mapping[str, Row], ops: Rows) -> Iterator[str]:
    totals = [figures[metric] for metric in _MEMORY if metric in figures]
    if changed := [total for total in totals if total["verdict"] in MEMORY_CHANGES]:
        total = changed[0]
        growth = _growth(total["baseline_value"], total["run_value"])
        yield f"{METRIC_LABELS[total['metric']].capitalize()} {growth}."
    grown = [op for op in ops if op["memory_verdict"] == Verdict.GROWN]
    grown.sort(key=lambda op: op["baseline_bytes"] - op["run_bytes"])
    if len(grown) == 1:
        growth = _growth(grown[0]["baseline_bytes"], grown[0]["run_bytes"])
        yield f"The memory of {grown[0]['op_name']} {growth}."
    elif grown:
        yield f"{len(grown):,} ops allocate more: {_names(grown)}."


def _names(ops: list[Row]) -> str:
    return listed([op["op_name"] for op in ops], _OPS_NAMED)


def _speed_change(row: Row) -> str:
    if row["change"] is None or row["change"] <= -1:
        return str(row["verdict"])
    factor = max(1 + row["change"], 1 / (1 + row["change"]))
    amount = f"{factor:.1f} times" if factor >= 1.5 else f"{abs(row['change']):.0%}"
    return f"{amount} {'slower' if row['change'] > 0 else 'faster'}"


def _growth(before: float, after: float) -> str:
    if after < before:
        return f"shrank by {1 - after / before:.0%}"
    if not before:
        return "grew from nothing"
    factor = after / before
    return f"grew {factor:.1f} times" if factor >= 1.5 else f"grew by {factor - 1:.0%}"
