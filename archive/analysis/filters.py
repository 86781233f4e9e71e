"""The ways to narrow a run's rows that several questions share, and what to say if none is left."""

import re
from collections.abc import Callable, Collection, Iterable

from archive.db.rows import Row
from archive.errors import UsageError

# One step, or a first and a last, both included. None leaves that end open.
Steps = int | tuple[int | None, int | None] | None


def step_bounds(steps: Steps) -> tuple[int | None, int | None]:
    if isinstance(steps, tuple) and len(steps) == 2:
        return steps
    if isinstance(steps, Collection):
        raise UsageError(f"Steps are one number or a tuple (first, last), not {steps!r}.")
    return steps, steps


def step_conditions(steps: Steps) -> tuple[list[str], dict[str, int | None]]:
    """Conditions on a column `step`, and their parameters."""
    first, last = step_bounds(steps)
    conditions = [
        condition
        for bound, condition in ((first, "step >= %(first)s"), (last, "step <= %(last)s"))
        if bound is not None
    ]
    return conditions, {"first": first, "last": last}


def name_matcher(pattern: str | None) -> Callable[[str | None], bool]:
    """The whole name must match, with `*` for any text. No pattern matches everything."""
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
    """Those that match by a name of their own or, if none does, as `graph/name`."""
    matches = name_matcher(pattern)
    named = [(op, list(names_of(op))) for op in ops]
    return [op for op, names in named if any(map(matches, names))] or [
        op for op, names in named if any(matches(f"{op['graph']}/{name}") for name in names)
    ]


def without_slot(name: str) -> str:
    """`Log` for `Log:0` or `Log:?0`."""
    return re.sub(r":\??[0-9]+\Z", "", name)


def device_matcher(part: str | None) -> Callable[[str | None], bool]:
    """Any part of the name, in either case. GPU:1 does not match GPU:10."""
    if part is None:
        return lambda _: True
    # /gpu:0 is how TensorFlow 1 wrote /device:GPU:0.
    text = re.escape(re.sub(r"(?i)/(?=[cgt]pu:)", "/device:", part))
    regex = re.compile(text + (r"(?!\d)" if part[-1:].isdigit() else ""), re.IGNORECASE)
    return lambda name: name is not None and regex.search(name) is not None


def pruned_notice(run: str, what: str) -> str:
    return f"{run} was pruned, so its {what} are gone: ingest it again with --restore."


def describe_steps(first: int | None, last: int | None) -> str:
    if first is None:
        return "no known step"
    return f"step {first}" if first == last else f"steps {first} to {last}"
