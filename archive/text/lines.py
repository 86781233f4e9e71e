"""A report as structured lines, which the terminal and the pages each lay out.

`cli.output.print_lines` prints a list of them, and web/templates/parts/lines.html shows one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum


class Style(StrEnum):
    PLAIN = "plain"
    CODE = "code"
    # A sentence of ours, in which backticks mark code.
    PROSE = "prose"


@dataclass(frozen=True)
class Part:
    """A piece of a line. A page may link it to its `target`, the thing that it names."""

    text: str
    style: Style = Style.PLAIN
    target: object = None


@dataclass(frozen=True, init=False)
class Line:
    """A label and the parts beside it. A line with an empty label continues the one above.

    A string stands for a plain part. Parts that are None or empty are left out.
    """

    label: str
    parts: tuple[Part, ...]

    def __init__(self, label: str, parts: Iterable[Part | str | None] = ()) -> None:
        given = (Part(part) if isinstance(part, str) else part for part in parts)
        object.__setattr__(self, "label", label)
        object.__setattr__(self, "parts", tuple(part for part in given if part and part.text))

    @property
    def text(self) -> str:
        """The parts as plain text, set well apart."""
        return "   ".join(part.text for part in self.parts)


def labelled(label: str, items: Iterable[str | Sequence[Part | str | None] | None]) -> list[Line]:
    """A line for each item, a string or a line's parts, with the label on the first.

    Items that are None or empty are left out, so with nothing to say there is no label either.
    """
    return [
        Line("" if index else label, [item] if isinstance(item, str) else item)
        for index, item in enumerate(filter(None, items))
    ]


def and_more(hidden: int) -> str | None:
    """The last item of a list that was cut short."""
    return f"and {hidden:,} more" if hidden > 0 else None
