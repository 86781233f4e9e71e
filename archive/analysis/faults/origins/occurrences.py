"""The origins found so far, and which of them are faults."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from archive.analysis.faults.origins.attribution import Cause
from archive.analysis.faults.origins.flow import Fate
from archive.analysis.faults.origins.passes import Pass
from archive.analysis.faults.origins.program import Op, Output


class Hop(NamedTuple):
    op: Op
    # 0 for the op that ends the path, by absorbing or storing the value.
    kinds: int


class Spread(NamedTuple):
    path: Sequence[Hop]
    tensors: int | None = None
    variables: int = 0


class Sighting(NamedTuple):
    """One pass in which an op was an origin."""

    output: Output
    kinds: int
    cause: Cause
    at: Pass
    moment: int
    is_aftermath: bool


class Harm(NamedTuple):
    fate: Fate
    step: int | None
    moment: int


@dataclass(eq=False, slots=True)
class Origin:
    first: Sighting
    latest: Sighting
    all_kinds: int = 0
    count: int = 0
    # The sighting that first did harm, and what the harm was.
    fault: Sighting | None = None
    fate: Fate = Fate.ABSORBED
    harmed_step: int | None = None
    harmed_moment: int = 0
    # Worked out at the end, and only for the sighting that is shown.
    spread: Callable[[], Spread] | None = None

    @property
    def shown(self) -> Sighting:
        return self.fault or self.first

    @property
    def has_alibi(self) -> bool:
        """It is deliberate, or has been seen before to do no harm."""
        return not self.fault and (self.count > 1 or self.first.cause is Cause.CONSTANT)


class Ledger:
    def __init__(self) -> None:
        self.origins: dict[tuple[object, ...], Origin] = {}
        # Those whose values have been written to variables.
        self.in_variables: frozenset[Origin] = frozenset()
        self.moment = 0

    def sight(self, output: Output, kinds: int, cause: Cause, at: Pass) -> Origin:
        key = _key(output)
        sighting = Sighting(output, kinds, cause, at, self.moment, bool(self.in_variables))
        origin = self.origins.get(key)
        if origin is None:
            origin = self.origins[key] = Origin(sighting, sighting)
        if not origin.count or origin.latest.moment != self.moment:
            origin.latest = sighting
            origin.count += 1
        origin.all_kinds |= kinds
        return origin

    def store(self, origin: Origin) -> None:
        if origin not in self.in_variables:
            self.in_variables |= {origin}

    def is_habit(self, output: Output, kinds: int) -> bool:
        """Whether the op has already given such values, and harmlessly."""
        origin = self.origins.get(_key(output))
        return origin is not None and not origin.fault and not kinds & ~origin.all_kinds

    def harm(self, fate: Fate, at: Pass) -> Harm:
        return Harm(fate, at.step, self.moment)


def _key(output: Output) -> tuple[object, ...]:
    """An op is one origin in all traces of its function, and a call wherever it is made."""
    return output.op.type if output.op.kind == "call" else output.op.twins[0], output.device_id


def guilty(suspects: Collection[Origin]) -> Collection[Origin]:
    """Where the values of several origins mix, the harm is put down to those without an alibi."""
    return [each for each in suspects if not each.has_alibi] or suspects


def convict(origin: Origin, sighting: Sighting, harm: Harm, spread: Callable[[], Spread]) -> None:
    if origin.fault is None or sighting.moment < origin.fault.moment:
        origin.fault, origin.spread = sighting, spread
        origin.fate, origin.harmed_step, origin.harmed_moment = harm
