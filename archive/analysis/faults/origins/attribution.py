"""Which origins a tensor's NaN comes from, and which its infinities."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from archive.analysis.faults.origins.nonfinite import INF, NAN, Kinds

# A node of the flow within a pass, and an Origin between passes.
T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Attribution(Generic[T]):
    """A tensor's origins by kind, so that a NaN that passes through a mask is not the mask's."""

    nan: frozenset[T]
    inf: frozenset[T]

    @property
    def origins(self) -> frozenset[T]:
        return union([self.nan, self.inf])

    def includes(self, origin: T) -> bool:
        return origin in self.nan or origin in self.inf


UNATTRIBUTED: Attribution[Any] = Attribution(frozenset(), frozenset())


def attribute(kinds: Kinds, origins: Iterable[T]) -> Attribution[T]:
    """Attributes each of these kinds to all of these origins."""
    named: frozenset[T] = frozenset(origins)
    return Attribution(named if kinds & NAN else frozenset(), named if kinds & INF else frozenset())


def inherit(kinds: Kinds, inputs: Sequence[Attribution[T]]) -> Attribution[T]:
    """Attributes each kind to the inputs' origins of that kind, or failing those to the others."""
    nan, inf = union(each.nan for each in inputs), union(each.inf for each in inputs)
    return Attribution(
        (nan or inf) if kinds & NAN else frozenset(), (inf or nan) if kinds & INF else frozenset()
    )


def union(sets: Iterable[frozenset[T]]) -> frozenset[T]:
    """Unites sets, without a copy if one already holds the rest, as one nearly always does."""
    whole: frozenset[T] = frozenset()
    for each in sets:
        if each is not whole and not each <= whole:
            whole = each if whole <= each else whole | each
    return whole
