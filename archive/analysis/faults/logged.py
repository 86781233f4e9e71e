"""The finding that a logged loss gives by itself, where no dump shows more."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

from archive.analysis.faults import divergence
from archive.analysis.faults.finding import Finding, Kind
from archive.analysis.faults.losses import HOW_TO_FIND_THE_OP
from archive.analysis.faults.run_rows import RunRows
from archive.text.figures import metric_value

_POINTS_BEFORE = 6
# A squared error of a billion. A loss can get there before it is first logged.
_ABSURD_LOSS = 1e18
# Training comes before validation, so of two at one step it went wrong first.
_LOSSES = """
    SELECT r.*, m.is_main_loss, m.curve_values[1:3] AS first_values,
        r.rank %% 8 < 4 AS is_validation,
        ARRAY(
            SELECT value FROM _last_points(run_id, series_id, coalesce(r.first_nonfinite_step - 1,
                r.last_step), %(points)s)
            ORDER BY step
        ) AS last_values
    FROM _ranked_metrics AS r JOIN metric_rollups AS m USING (run_id, series_id)
    WHERE run_id = %(run)s AND _is_loss(r.name) AND (r.nonfinite_points > 0 OR m.is_main_loss)
    ORDER BY r.first_nonfinite_step, r.rank DESC, r.label
"""


def _finite_part(loss: Any) -> list[float]:
    """The first value, and those before the first inf or NaN."""
    is_whole = len(loss.last_values) < _POINTS_BEFORE or loss.last_values[0] == loss.first_values[0]
    return [*([] if is_whole else loss.first_values[:2]), *loss.last_values]


def loss_growth(rows: RunRows) -> str | None:
    """The trail of the first loss to hold inf or NaN, if it grew to that."""
    for loss in rows(_LOSSES, points=_POINTS_BEFORE)[:1]:
        if loss.nonfinite_points and divergence.has_grown(values := _finite_part(loss)):
            return divergence.loss_trail([*values, loss.first_nonfinite_value])
    return None


def logged_fault(rows: RunRows, is_start_seen: bool) -> Iterator[Finding]:
    """`is_start_seen` says that the loss of the very first step is known, as under `record`."""
    losses = rows(_LOSSES, points=_POINTS_BEFORE)
    for loss in losses[:1]:
        values, kind, advice = _finite_part(loss), Kind.DIVERGED, divergence.LOWER_THE_RATE
        step, bad = loss.first_nonfinite_step, metric_value(loss.first_nonfinite_value)
        evidence = []
        if not loss.nonfinite_points:
            if divergence.has_exploded(loss.first_values, loss.last_values):
                step, how = loss.last_step, "grew to"
            elif not is_start_seen and min(loss.last_values[-2:], default=0) > _ABSURD_LOSS:
                step, how = None, "ends at"
                evidence = [
                    "The log does not show it growing, so the targets may instead be unscaled."
                ]
            else:
                return
            summary = f"Training diverged: {loss.label} {how} {values[-1]:.3g}."
        elif divergence.has_grown(values):
            summary = f"Training diverged: {loss.label} grew until it was {bad}."
        else:
            ending = ", but ends finite" if isfinite(loss.last_value) else ""
            summary, advice = f"{loss.label} is {bad}{ending}.", HOW_TO_FIND_THE_OP
            evidence = [
                "It had not been growing, so the cause may instead be bad data or a bad op."
            ]
            if not values:
                evidence = ["It is so from its first point on."]
                if loss.is_validation and all(
                    e.is_validation for e in losses if e.nonfinite_points
                ):
                    kind, evidence = Kind.BAD_INPUT, [*evidence, "Suspect the validation data."]
        by_epoch = loss.name.startswith("epoch_")
        ends = [loss.first_nonfinite_value] if loss.nonfinite_points else []
        yield Finding(
            kind=kind,
            summary=summary,
            phase="validation" if loss.is_validation else "train",
            epoch=step if by_epoch and 0 <= (step or 0) < 2**31 else None,
            step=None if by_epoch else step,
            losses=divergence.loss_trail([*values, *ends]),
            evidence=evidence,
            advice=advice
            if advice is HOW_TO_FIND_THE_OP
            else f"{advice} `tfarchive record` shows more.",
        )
