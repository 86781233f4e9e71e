"""Every recipe of docs/sql.md gives the result that stands under it."""

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.manual import DOCS, EXAMPLE_RUNS, blocks, parse, sections

CHAPTERS = sections(parse(DOCS / "sql.md"), 2)
OF_METRICS = sections(CHAPTERS["Recipes for metrics"], 3)
RECIPES = sections(CHAPTERS["Recipes"], 3) | OF_METRICS


@pytest.fixture(scope="module")
def examples_url(make_database):
    url = make_database()
    with Archive(url) as archive:
        archive.ingest(EXAMPLE_RUNS)
    return url


def test_every_query_of_the_page_is_in_a_recipe():
    on_page = (DOCS / "sql.md").read_text(encoding="utf-8").lower().count("```sql")
    in_recipes = sum(b.language == "sql" for tokens in RECIPES.values() for b in blocks(tokens))
    assert on_page == in_recipes > 0


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_gives_what_the_page_shows(request, title):
    url = request.getfixturevalue("example_logs_url" if title in OF_METRICS else "examples_url")
    found = blocks(RECIPES[title])
    assert found, "the recipe has no query"
    for query, shown in zip(found[::2], found[1::2], strict=True):
        assert (query.language, shown.language) == ("sql", "csv")
        result = tfarchive("sql", query.text, "--format", "csv", db=url)
        assert (result.code, result.stdout) == (0, shown.text)
        assert result.csv, "the recipe finds nothing"
