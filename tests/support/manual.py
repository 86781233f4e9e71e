"""Reads the manual as a Markdown renderer does, and runs its examples."""

import doctest
import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.samples import ROOT

DOCS = ROOT / "docs"
EXAMPLE_RUNS = ROOT / "examples" / "runs"


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def parse(path):
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def sections(tokens, level):
    """The tokens under each heading of this level, by its title."""
    found, current = {}, []
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.tag <= f"h{level}":
            current = []
            if token.tag == f"h{level}":
                title = tokens[index + 1].content
                assert title not in found, f"two sections are called {title}"
                found[title] = current
        current.append(token)
    return found


def blocks(tokens):
    """Every code block, even an indented or unlabelled one."""
    kinds = ("fence", "code_block")
    return [Block(token.info, token.content) for token in tokens if token.type in kinds]


def transcript(block):
    """The command of a `console` block, and the output that is shown under it."""
    command, shown = re.fullmatch(r"\$ (.*?)\n(.*)", block.text, re.DOTALL).groups()
    return command, shown


def assert_shows(shown, printed):
    """A page may wrap lines differently, and write `...` for what it leaves out."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"{shown}\n!=\n{printed}"
