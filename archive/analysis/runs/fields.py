"""Filters and sorts runs by a metric's last value or by a hyperparameter."""

import difflib
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from archive.analysis.runs.references import some_of
from archive.db.client import Client
from archive.errors import UsageError

# Stands for each run's main loss, whatever that is called.
LAST_LOSS = "last_loss"

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(f"(.+?)({'|'.join(_COMPARISONS)})(.*)", re.DOTALL)
# Scalars are logged as float32, so 0.001 is stored as 0.00100000005.
_FLOAT32_TOLERANCE = 1e-7

_PARAMS = """
    SELECT run_id, value, number FROM run_params WHERE name = %(name)s AND run_id = ANY(%(runs)s)
"""
_METRICS = f"""
    SELECT run_id, label, last_value, label = %(name)s AS is_exact, name = %(name)s AS is_bare
    FROM metric_rollups
    WHERE run_id = ANY(%(runs)s) AND CASE %(name)s WHEN '{LAST_LOSS}' THEN is_main_loss
        ELSE _names_metric(split, name, %(name)s) END
    ORDER BY is_exact, label
"""
_KNOWN_NAMES = """
    SELECT regexp_replace(replace(label, 'validation/epoch_', 'val_'), '^train/epoch_', '') AS label
    FROM metric_rollups UNION SELECT name FROM logged_params
"""

# By run id. A run that lacks the field is absent.
Values = Mapping[int, float | str]


@dataclass(frozen=True, slots=True)
class Condition:
    """A comparison such as `val_loss<0.5` or `optimizer=Adam`."""

    name: str
    comparison: str
    wanted: float | str

    @classmethod
    def parse(cls, typed: str) -> Self:
        match = _CONDITION.fullmatch(typed)
        if not match or not match[1].strip() or not match[3].strip():
            raise UsageError(f"A condition is like val_loss<0.5 or optimizer=Adam, not {typed!r}.")
        name, comparison, wanted = (part.strip() for part in match.groups())
        try:
            return cls(name, comparison, float(wanted))
        except ValueError:
            if comparison in ("=", "==", "!="):
                return cls(name, comparison, wanted)
            raise UsageError(f"{comparison} compares numbers, and {wanted!r} is none.") from None

    def holds(self, value: float | str | None) -> bool:
        """A run that lacks the field meets no condition on it."""
        if value is None:
            return False
        compare, wanted = _COMPARISONS[self.comparison], self.wanted
        if isinstance(value, str) or isinstance(wanted, str):
            is_equal = str(value).casefold() == str(wanted).casefold()
            return compare(0, 0) if is_equal else self.comparison == "!="
        both_nan = math.isnan(value) and math.isnan(wanted)
        tolerance = 0 if wanted.is_integer() else _FLOAT32_TOLERANCE
        is_equal = both_nan or math.isclose(value, wanted, rel_tol=tolerance)
        return compare(0, 0) if is_equal else compare(value, wanted)


def choose_runs(
    db: Client, run_ids: Sequence[int], where: Sequence[str], sort: str | None, show: Sequence[str]
) -> tuple[list[int], dict[str, Values]]:
    """Keeps the runs that meet the conditions, in order, and gives each field that was named.

    `sort` puts the least first, or with a leading minus the greatest. NaN and text follow the
    numbers either way, and runs without the field come last.
    """
    conditions = [Condition.parse(each) for each in where]
    sorted_by = sort and sort.removeprefix("-")
    texts = {each.name for each in conditions if isinstance(each.wanted, str)}
    names = dict.fromkeys(filter(None, [sorted_by, *(each.name for each in conditions), *show]))
    fields = {name: _values(db, run_ids, name, prefer_text=name in texts) for name in names}
    kept = [run for run in run_ids if all(c.holds(fields[c.name].get(run)) for c in conditions)]
    if sorted_by:
        kept = _sorted(kept, fields[sorted_by], is_descending=sort != sorted_by)
    return kept, fields


def _sorted(run_ids: list[int], values: Values, *, is_descending: bool) -> list[int]:
    def group(run: int) -> int:
        if (value := values.get(run)) is None:
            return 3
        return 2 if isinstance(value, str) else math.isnan(value)

    numbers, nans, texts, lacking = ([run for run in run_ids if group(run) == n] for n in range(4))
    for comparable in (numbers, texts):
        comparable.sort(key=values.__getitem__, reverse=is_descending)
    return [*numbers, *nans, *texts, *lacking]


def _values(db: Client, run_ids: Sequence[int], name: str, *, prefer_text: bool) -> Values:
    """Reads a parameter or a metric. Keras has both for `loss` and for `learning_rate`.

    So a parameter that is a number goes first, then a metric, then a parameter that is text.
    """
    given = {"name": name, "runs": list(run_ids)}
    params = db.query(_PARAMS, given).tuples
    texts = {run: value for run, value, number in params if number is None}
    numbers = {run: number for run, _, number in params if number is not None}
    metrics = {} if len(numbers) == len(run_ids) else _last_values(db, given)
    if run_ids and not (params or metrics):
        raise UsageError(f"No run has a metric or parameter {name!r}.{_suggestion(db, name)}")
    return {**metrics, **texts, **numbers} if prefer_text else {**texts, **metrics, **numbers}


def _last_values(db: Client, given: Mapping[str, Any]) -> dict[int, float]:
    series = db.query(_METRICS, given)
    # A name without its folder counts only if it means the same series in every run.
    if definite := series.where(lambda each: each["is_exact"] or not each["is_bare"]):
        series = definite
    elif len(labels := sorted(set(series.column("label")))) > 1:
        raise UsageError(f"Several metrics are called {given['name']!r}: give {some_of(labels)}.")
    return {each["run_id"]: each["last_value"] for each in series}


def _suggestion(db: Client, name: str) -> str:
    names = sorted(db.query(_KNOWN_NAMES).column("label"))
    close = difflib.get_close_matches(name, names) or [each for each in names if name in each]
    return f" Did you mean {some_of(close)}?" if close else ""
