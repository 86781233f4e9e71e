"""Values as the pages word them, where a terminal's wording does not do."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from markupsafe import Markup

from archive import text
from archive.analysis.tensors.descriptions import State
from archive.text import figures

# Each state has a sign of its own, so that colour is never the only clue.
SIGNS = {
    State.NAN: "N",
    State.NEG_INF: "\N{MINUS SIGN}",
    State.POS_INF: "+",
    State.BOTH_INF: "±",
    State.NONFINITE: "!",
    State.FINITE: "·",
    State.UNCHECKED: "?",
    State.ABSENT: "",
    State.UNREAD: "…",
}


def duration(microseconds: float | None) -> str:
    return quantity(microseconds, "us")


def quantity(value: float | None, unit: str | None) -> str:
    return figures.quantity(value, unit).replace(" us", " µs")


def tail(name: str, most: int) -> str:
    """Shortens a scoped name to its end, which says the most."""
    return name if len(name) <= most else "…" + name[1 - most :]


def labels(names: Iterable[str], most: int) -> dict[str, str]:
    """Shortens names to `most` characters, or as nearly as keeps different names apart."""
    distinct = list(dict.fromkeys(names))
    short = {name: tail(name, most) for name in distinct}
    for label, count in Counter(short.values()).items():
        if count > 1:
            alike = [name for name in distinct if short[name] == label]
            from_end = zip(*map(reversed, alike), strict=False)
            shared = takewhile(lambda letters: len(set(letters)) == 1, from_end)
            ending = "".join(letters[0] for letters in shared)[::-1]
            # The rest of a word stays with its beginning: 2025-06-10, and not 2025-06-1.
            ending = re.sub(r"^[^\W_]{1,8}(?=[\W_])", "", ending)
            short |= {name: tail(name.removesuffix(ending), most - 1) + "…" for name in alike}
    counts = Counter(short.values())
    return {name: label if counts[label] == 1 else name for name, label in short.items()}


def prose(sentence: str) -> Markup:
    """Sets what stands between backticks as code. Everything is escaped."""
    parts = re.split("`([^`]+)`", text.inert(str(sentence)))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )
