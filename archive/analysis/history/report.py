"""What the command and the page say about a series' changes, and about what is in doubt."""

from collections.abc import Sequence

from archive import text
from archive.analysis.history.trends import Change, ChangeKind, Doubt, DoubtKind, Trend
from archive.text.figures import change, quantity


def conclusion(trends: Sequence[Trend], op_changes: Sequence[Change]) -> str:
    """Says "no change of level" only of a series in which every figure was judged."""
    changes = [*(found for trend in trends for found in trend.changes), *op_changes]
    steps = {found.run for found in changes if found.kind is ChangeKind.STEP}
    doubts = {doubt.kind for trend in trends for doubt in trend.doubts}
    said = {
        f"changed level at {text.plural(len(steps), 'run')}": bool(steps),
        "drifted": any(found.kind is ChangeKind.DRIFT for found in changes),
        "may have changed level slightly": DoubtKind.SLIGHT in doubts and not changes,
    }
    parts = [phrase for phrase, applies in said.items() if applies]
    if DoubtKind.NOT_JUDGED in doubts:
        is_all = not parts and all(trend.doubts for trend in trends if len(trend.points) > 1)
        parts.append("could not be judged" if is_all else "could not be judged in every figure")
    return ", and ".join(parts) or "no change of level"


def levels(before: float, after: float, unit: str) -> str:
    ratio = f" ({change(after / before - 1)})" if before else ""
    return f"{quantity(before, unit)} > {quantity(after, unit)}{ratio}"


def duration(found: Change) -> str | None:
    """What to know about a level that has held for only a run or two."""
    if found.is_confirmed or found.kind is ChangeKind.DRIFT:
        return None
    if found.has_ended:
        return f"for {text.plural(found.runs_after, 'run')}"
    return "too few runs to be sure it lasts"


def reason(doubt: Doubt, unit: str) -> str:
    """A sentence that follows the figure's name."""
    if doubt.before is None or doubt.after is None:
        return (
            f"could not be judged from {doubt.previous_run} to {doubt.run}:"
            " the runs have too few steps, or too much noise."
        )
    moved = f"went {levels(doubt.before, doubt.after, unit)}"
    moved += f" from {doubt.previous_run} to {doubt.run}"
    if doubt.kind is DoubtKind.SLIGHT:
        return f"{moved}, which is too little for a comparison of two runs to confirm."
    return f"{moved}, but could not be judged: the runs have too few steps, or too much noise."
