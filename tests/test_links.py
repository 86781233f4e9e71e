"""Every link in a Markdown file, and every mention of a page of docs/, leads somewhere."""

import re
from functools import cache
from itertools import pairwise

from tests.support.manual import DOCS, parse
from tests.support.samples import ROOT

FOLDERS = [
    ".ci",
    "archive",
    "benchmarks",
    "docker",
    "docs",
    "examples",
    "fuzz",
    "migrations",
    "protos",
    "scripts",
    "tests",
]
FILES = [
    path
    for path in [*ROOT.iterdir(), *(p for folder in FOLDERS for p in (ROOT / folder).rglob("*"))]
    if path.is_file() and path.suffix != ".pyc"
]


@cache
def anchors(page):
    """The ids that GitHub gives to a page's headings."""
    titles = [text.content for tag, text in pairwise(parse(page)) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    spans = [span for token in parse(page) for span in token.children or ()]
    targets = [span.attrs.get("href") or span.attrs.get("src") for span in spans]
    return [target for target in targets if target and "://" not in target]


def resolves(target, folder, page=None):
    name, _, anchor = target.partition("#")
    path = folder / name if name else page
    return path.exists() and (not anchor or anchor in anchors(path))


def test_every_link_resolves():
    found = [(page, link) for page in FILES if page.suffix == ".md" for link in links(page)]
    assert found
    assert [(page, link) for page, link in found if not resolves(link, page.parent, page)] == []


def test_every_mention_of_a_page_resolves():
    mention = re.compile(rb"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?")
    found = [(path, text.decode()) for path in FILES for text in mention.findall(path.read_bytes())]
    assert found
    assert [(path, text) for path, text in found if not resolves(text, ROOT)] == []


def test_the_readme_links_every_page():
    pages = {f"docs/{page.name}" for page in DOCS.glob("*.md")}
    assert pages | {"ARCHITECTURE.md", "CHANGELOG.md"} <= set(links(ROOT / "README.md"))
