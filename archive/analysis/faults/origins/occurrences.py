"""The origins found so far: when each occurred, and whether it has done harm."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from archive.analysis.faults.diagnosis import Cause, Effect
from archive.analysis.faults.origins.nonfinite import Kinds
from archive.analysis.faults.origins.passes import Pass
from archive.analysis.faults.origins.program import Output
from archive.analysis.faults.origins.spread import Hop, Spread


@dataclass(slots=True)
class Occurrence:
    """One pass in which an op was an origin."""

    output: Output
    kinds: Kinds
    cause: Cause
    at: Pass
    follows_bad_variable: bool


@dataclass(slots=True)
class Harm:
    """What the value of an occurrence did, in the pass `at`, which may be a later one."""

    origin: "Origin"
    occurrence: Occurrence
    effect: Effect
    at: Pass
    # Worked out at the end, and only for the occurrence that is shown.
    spread: Callable[[], Spread]

    def mark_as_fault(self) -> None:
        """Makes the origin a fault. It keeps the harm of its earliest occurrence."""
        known = self.origin.fault
        if known is None or self.occurrence.at.number < known.occurrence.at.number:
            self.origin.fault = self


@dataclass(eq=False, slots=True)
class Origin:
    """An op at which inf or NaN began, on one device."""

    first: Occurrence
    latest: Occurrence
    all_kinds: Kinds
    count: int = 1
    fault: Harm | None = None
    harmless_spread: Callable[[], Spread] | None = None

    @property
    def shown(self) -> Occurrence:
        """The occurrence that is stored: the first to do harm, or else the first."""
        return self.fault.occurrence if self.fault else self.first

    @property
    def effect(self) -> Effect:
        return self.fault.effect if self.fault else Effect.ABSORBED

    @property
    def is_known_harmless(self) -> bool:
        """Whether it is deliberate, or has occurred before without doing harm."""
        return not self.fault and (self.count > 1 or self.first.cause is Cause.CONSTANT)

    def spread(self) -> Spread:
        find = self.fault.spread if self.fault else self.harmless_spread
        return find() if find else Spread([Hop(self.first.output.op, self.first.kinds)])


@dataclass
class Origins:
    """The origins of one process."""

    found: dict[object, Origin] = field(default_factory=dict)
    # Those whose values have been written to variables.
    in_variables: frozenset[Origin] = frozenset()
    # Those whose values the input pipeline yields, and whether the program was seen to read them.
    in_data: frozenset[Origin] = frozenset()
    is_data_read: bool = False

    def record(
        self, output: Output, kinds: Kinds, cause: Cause, at: Pass, is_isolated: bool = False
    ) -> Origin:
        """Notes that the op is an origin in this pass. If isolated, it owes nothing to others."""
        key, follows_bad_variable = origin_key(output), bool(self.in_variables) and not is_isolated
        occurrence = Occurrence(output, kinds, cause, at, follows_bad_variable)
        origin = self.found.get(key)
        if origin is None:
            origin = self.found[key] = Origin(occurrence, occurrence, kinds)
        elif origin.latest.at.number != at.number:
            origin.latest = occurrence
            origin.count += 1
        origin.all_kinds |= kinds
        return origin

    def mark_as_stored(self, harm: Harm) -> None:
        """Makes the origin a fault whose value is now in a variable."""
        harm.mark_as_fault()
        if harm.origin not in self.in_variables:
            self.in_variables |= {harm.origin}

    def has_given_harmlessly(self, output: Output, kinds: Kinds) -> bool:
        origin = self.found.get(origin_key(output))
        return origin is not None and not origin.fault and not kinds & ~origin.all_kinds


def origin_key(output: Output) -> object:
    """An op is one origin in all traces of its function, and a call wherever it is made."""
    op = output.op
    return op.type if op.is_call else op.in_all_traces[0], output.device_id


def responsible(mixed: Collection[Origin]) -> Collection[Origin]:
    """Picks the origins that did the harm where values mix: any not known to be harmless."""
    return [each for each in mixed if not each.is_known_harmless] or mixed
