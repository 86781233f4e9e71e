"""The little Markdown that the generated pages need."""

import re
from collections.abc import Iterable, Sequence


def prose(text: str) -> str:
    """One line, on which nothing outside backticks is taken for markup."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"[*<~\\]|(?<![^\W_])_", r"\\\g<0>", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) ", prose(text))[0]


def link(name: str) -> str:
    return f"[`{name}`](#{name.replace(' ', '-')})"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
