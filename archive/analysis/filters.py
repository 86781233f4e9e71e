"""The ways to narrow a run's rows that several questions share, and what to say if none is left."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from archive.db.rows import Row, Rows
from archive.errors import UsageError

# One step, or a first and a last, both included. None leaves that end open.
Steps = int | tuple[int | None, int | None] | None

# Conditions on a column `step`. Statements are planned with their parameters, so PostgreSQL drops
# the branch that a NULL rules out and can use the index, as it cannot for IS NOT DISTINCT FROM.
AT_STEP = "CASE WHEN %(step)s::bigint IS NULL THEN step IS NULL ELSE step = %(step)s END"
IN_STEPS = """(%(first)s::bigint IS NULL OR step >= %(first)s)
    AND (%(last)s::bigint IS NULL OR step <= %(last)s)"""


class TensorKind(StrEnum):
    GRAPH = "graph"
    EAGER = "eager"


class ExecutionKind(StrEnum):
    EAGER = "eager"
    CALL = "call"


class Grouping(StrEnum):
    OP = "op"
    TYPE = "type"
    SCOPE = "scope"
    DEVICE = "device"
    KERNEL = "kernel"


class Ranking(StrEnum):
    TIME = "time"
    MEMORY = "memory"


@dataclass(frozen=True)
class StepRange:
    """The steps from `first` to `last`. None leaves that end open."""

    first: int | None
    last: int | None

    @classmethod
    def of(cls, steps: Steps) -> Self:
        if isinstance(steps, tuple) and len(steps) == 2:
            return cls(*steps)
        if isinstance(steps, Collection):
            raise UsageError(f"Steps are one number or a tuple (first, last), not {steps!r}.")
        return cls(steps, steps)

    @property
    def is_whole_run(self) -> bool:
        return self.first is None and self.last is None

    def __contains__(self, step: int | None) -> bool:
        return (
            step is not None
            and (self.first is None or self.first <= step)
            and (self.last is None or step <= self.last)
        )


@dataclass(frozen=True)
class Filter:
    """Which tensors or executions are wanted. The last three fields are for tensors alone."""

    op: str | None
    steps: StepRange
    device: str | None
    nonfinite: bool
    kind: str | None
    limit: int | None
    offset: int
    op_type: str | None = None
    graph: str | None = None
    seq: int | None = None


def check_choice(given: str | None, choices: type[StrEnum], subject: str) -> None:
    """Refuses a value that is none of the choices, in a sentence that begins with `subject`."""
    if given not in (None, *choices):
        raise UsageError(f"{subject} {' or '.join(choices)}, not {given!r}.")


def name_matcher(pattern: str | None) -> Callable[[str | None], bool]:
    """Makes a test of whole names, with `*` for any text. Without a pattern, all pass."""
    if pattern is None:
        return lambda _: True
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups take each piece where it first fits, so many stars cannot make matching slow.
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    regex = re.compile(f"{first}{middle}.*{rest[-1]}" if rest else first, re.DOTALL)
    return lambda name: name is not None and regex.fullmatch(name) is not None


def ops_named(
    pattern: str | None, ops: Iterable[Row], names_of: Callable[[Row], Iterable[str]]
) -> list[Row]:
    """Finds the ops that match by a name of their own or, if none does, as `graph/name`."""
    matches = name_matcher(pattern)
    named = [(op, list(names_of(op))) for op in ops]
    return [op for op, names in named if any(map(matches, names))] or [
        op for op, names in named if any(matches(f"{op['graph']}/{name}") for name in names)
    ]


def without_slot(name: str) -> str:
    """Gives `Log` for `Log:0` or `Log:?0`."""
    return re.sub(r":\??[0-9]+\Z", "", name)


def device_matcher(part: str | None) -> Callable[[str | None], bool]:
    """Makes a test for any part of a device's name, in either case. GPU:1 is not in GPU:10."""
    if part is None:
        return lambda _: True
    # /gpu:0 is how TensorFlow 1 wrote /device:GPU:0.
    text = re.escape(re.sub(r"(?i)/(?=[cgt]pu:)", "/device:", part))
    regex = re.compile(text + (r"(?!\d)" if part[-1:].isdigit() else ""), re.IGNORECASE)
    return lambda name: name is not None and regex.search(name) is not None


def found_nothing(rows: Rows, offset: int) -> bool:
    """Tells a result without rows from a page that is past the end or has a limit of 0."""
    return not (rows or rows.hidden or offset)


def pruned_notice(run: str, what: str) -> str:
    return f"{run} was pruned, so its {what} are gone: ingest it again with --restore."


def describe_steps(first: int | None, last: int | None) -> str:
    if first is None:
        return "no known step"
    return f"step {first}" if first == last else f"steps {first} to {last}"


def describe_span(steps: Iterable[int | None]) -> str:
    """Describes the range from the least of the known steps to the greatest."""
    known = [step for step in steps if step is not None]
    return describe_steps(min(known, default=None), max(known, default=None))
