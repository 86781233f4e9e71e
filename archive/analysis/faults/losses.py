"""What a run's logged metrics show of a fault, which needs no dump."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite

from archive.analysis.runs.references import Run
from archive.db.client import Client
from archive.text.figures import metric_step, metric_value
from archive.text.lines import Line, and_more, labelled

_SHOWN = 5
# Training comes before validation, so of two at one step it went wrong first.
_NONFINITE = """
    SELECT label, name, _is_loss(name), first_nonfinite_step, first_nonfinite_value, last_value
    FROM _ranked_metrics WHERE run_id = %s AND nonfinite_points > 0
    ORDER BY NOT _is_loss(name), first_nonfinite_step, rank DESC, label
"""
_FINITE_LOSSES = """
    SELECT label, last_value FROM _ranked_metrics
    WHERE run_id = %s AND nonfinite_points = 0 AND _is_loss(name) ORDER BY rank, label
"""
_PARAMETERS = "SELECT summary FROM compare_context(%s, %s) WHERE aspect = 'parameter'"
HOW_TO_FIND_THE_OP = (
    "Logged metrics do not say which op made it. Run the training again as"
    " `tfarchive record -- python train.py`, and `tfarchive why` then names the op and its line."
)


@dataclass(frozen=True)
class NonfiniteMetric:
    """A logged metric, with the first step at which it held inf or NaN."""

    label: str
    name: str
    is_loss: bool
    step: int
    value: float
    last_value: float

    def __str__(self) -> str:
        where = f"{metric_value(self.value)} at {metric_step(self.name, self.step)}"
        return f"{self.label} is {where}{', but ends finite' if isfinite(self.last_value) else ''}"


@dataclass(frozen=True)
class LoggedHealth:
    """The health of a run's metrics. Inf or NaN in a loss is a fault."""

    # Losses come first, and of those the earliest.
    nonfinite: tuple[NonfiniteMetric, ...] = ()
    # The label and last value of each loss that stayed finite.
    finite_losses: tuple[tuple[str, float], ...] = ()
    # The parameters that differ from the baseline's.
    changed_parameters: tuple[str, ...] = ()

    @property
    def bad_loss(self) -> NonfiniteMetric | None:
        return next((metric for metric in self.nonfinite if metric.is_loss), None)

    def as_evidence(self, is_first_told: bool) -> Iterator[Line]:
        """The lines that follow the conclusion."""
        yield from (
            _listed("also", self.nonfinite[1:])
            if is_first_told
            else _listed("logged", self.nonfinite)
        )
        losses = (f"{label}, which ends at {metric_value(v)}" for label, v in self.finite_losses)
        yield from _listed("finite", tuple(losses))

    def changes(self) -> list[Line]:
        return _listed("changed", self.changed_parameters)

    def notices(self) -> list[str]:
        """What stands in for rows of origins, if a loss shows a fault and no op does."""
        return [f"{self.bad_loss}.", HOW_TO_FIND_THE_OP] if self.bad_loss else []


def logged_health(db: Client, run: Run, baseline: Run | None = None) -> LoggedHealth:
    nonfinite = tuple(NonfiniteMetric(*row) for row in db.query(_NONFINITE, [run.run_id]).tuples)
    changed = []
    if baseline is not None:
        changed = db.query(_PARAMETERS, [baseline.name, run.name]).column("summary")
    finite = db.query(_FINITE_LOSSES, [run.run_id]).tuples
    return LoggedHealth(nonfinite, tuple(finite), tuple(changed))


def _listed(label: str, items: tuple[object, ...]) -> list[Line]:
    return labelled(label, [*map(str, items[:_SHOWN]), and_more(len(items) - _SHOWN)])
