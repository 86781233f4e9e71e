"""Kinds of non-finite value, and who is to blame for each kind that a tensor holds."""

from collections.abc import Hashable, Iterable, Sequence
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import Any, Generic, NamedTuple, TypeVar

from archive.analysis.faults.origins import op_types

NEG_INF, POS_INF, NAN = 1, 2, 4
INF = NEG_INF | POS_INF
# CURT_HEALTH records no kind, so such a tensor may hold any.
UNKNOWN_KINDS = 8 | NAN | INF
KIND_BITS = 4
_NAMES = {NEG_INF: "-inf", POS_INF: "+inf", NAN: "NaN"}

Culprit = TypeVar("Culprit", bound=Hashable)


class Cause(StrEnum):
    """Why the search for an origin stopped where it did."""

    COMPUTED = "computed"
    CONSTANT = "constant"
    ARGUMENT = "argument"
    INNER_ARGUMENT = "inner_argument"
    VARIABLE = "variable"
    DATA = "data"
    UNTRACED = "untraced"
    LOST = "lost"


class Taint(NamedTuple, Generic[Culprit]):
    """Blame is kept by kind, so that a mask is not blamed for a NaN that passes through it."""

    nan: frozenset[Culprit]
    inf: frozenset[Culprit]

    @property
    def culprits(self) -> frozenset[Culprit]:
        return union([self.nan, self.inf])


BLAMELESS: Taint[Any] = Taint(frozenset(), frozenset())


def kind_names(kinds: int) -> list[str] | None:
    if kinds == UNKNOWN_KINDS:
        return None
    return [name for kind, name in _NAMES.items() if kinds & kind]


def has_nan(kinds: int) -> bool:
    """For certain, which a mode without kinds never shows."""
    return kinds != UNKNOWN_KINDS and bool(kinds & NAN)


def union(sets: Iterable[frozenset[Culprit]]) -> frozenset[Culprit]:
    """Shares a set that already holds the rest, as one nearly always does."""
    whole: frozenset[Culprit] = frozenset()
    for each in sets:
        if each is not whole and not each <= whole:
            whole = each if whole <= each else whole | each
    return whole


def blame(kinds: int, culprits: Iterable[Culprit]) -> Taint[Culprit]:
    named: frozenset[Culprit] = frozenset(culprits)
    return Taint(named if kinds & NAN else frozenset(), named if kinds & INF else frozenset())


def inherit(kinds: int, inputs: Sequence[Taint[Culprit]]) -> Taint[Culprit]:
    """Each kind comes from the inputs of that kind; failing those, from the others."""
    nan, inf = union(each.nan for each in inputs), union(each.inf for each in inputs)
    return Taint(
        (nan or inf) if kinds & NAN else frozenset(), (inf or nan) if kinds & INF else frozenset()
    )


def own_kinds(op_type: str | None, kinds: int, input_kinds: int | None) -> int:
    """The infinities that no non-finite input explains. `input_kinds` is None if not all known."""
    if kinds == UNKNOWN_KINDS:
        return 0
    if op_type in op_types.LOGARITHMS:
        return kinds & NEG_INF
    if op_type in op_types.RECIPROCALS:
        return kinds & INF
    if op_type in op_types.KEEP_SIGN and input_kinds is not None:
        return kinds & INF & ~input_kinds
    return 0


def needs_another_source(op_type: str | None, kinds: int, input_kinds: Sequence[int]) -> bool:
    """Whether the op gave a NaN that it cannot have made from these non-finite inputs."""
    if kinds == UNKNOWN_KINDS or not kinds & NAN or any(each & NAN for each in input_kinds):
        return False
    return op_types.only_moves(op_type) or (
        op_type in op_types.SUMS_OF_TWO and len(input_kinds) < 2
    )


def combined(kinds: Iterable[int]) -> int:
    return reduce(or_, kinds, 0)
