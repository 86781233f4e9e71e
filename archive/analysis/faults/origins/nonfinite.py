"""The kinds of non-finite value that a tensor holds, and which of them its inputs can explain."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from archive.analysis.faults.origins import op_types

# A set of these bits. It is a plain int because SQL computes it, for every non-finite tensor.
Kinds = int
NEG_INF, POS_INF, NAN = 1, 2, 4
INF = NEG_INF | POS_INF
# CURT_HEALTH records no kind, so such a tensor may hold any.
UNKNOWN_KINDS = 8 | NAN | INF
_NAMES = {NEG_INF: "-inf", POS_INF: "+inf", NAN: "NaN"}


def kind_names(kinds: Kinds) -> list[str] | None:
    if kinds == UNKNOWN_KINDS:
        return None
    return [name for kind, name in _NAMES.items() if kinds & kind]


def combined(kinds: Iterable[Kinds]) -> Kinds:
    return reduce(or_, kinds, 0)


def has_nan(kinds: Kinds) -> bool:
    """Whether a NaN is certain, which it never is in a mode that records no kinds."""
    return kinds != UNKNOWN_KINDS and bool(kinds & NAN)


def own_kinds(op_type: str | None, kinds: Kinds, input_kinds: Kinds | None) -> Kinds:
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


def is_all_its_own(op_type: str | None, kinds: Kinds) -> bool:
    """Whether the op made these values whatever its inputs held, as Log makes -inf."""
    return own_kinds(op_type, kinds, None) == kinds


def needs_another_source(op_type: str | None, kinds: Kinds, input_kinds: Sequence[Kinds]) -> bool:
    """Whether the op gave a NaN that it cannot have made from these non-finite inputs."""
    if not has_nan(kinds) or any(each & NAN for each in input_kinds):
        return False
    return op_types.only_moves(op_type) or (
        op_type in op_types.SUMS_OF_TWO and len(input_kinds) < 2
    )
