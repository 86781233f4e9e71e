"""Every query of the cookbook gives the result that stands under it."""

import re

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.samples import ROOT

PAGE = (ROOT / "docs" / "cookbook.md").read_text(encoding="utf-8")
RECIPES = re.findall(r"```sql\n(.*?)```(?:\n\n```csv\n(.*?)```)?", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def examples_url(make_database):
    url = make_database()
    with Archive(url) as archive:
        archive.ingest(ROOT / "examples" / "runs")
    return url


@pytest.mark.parametrize(("query", "shown"), RECIPES, ids=map(str, range(len(RECIPES))))
def test_a_recipe_gives_what_the_page_shows(examples_url, query, shown):
    result = tfarchive("sql", query, "--format", "csv", db=examples_url)

    assert (result.code, result.stdout) == (0, shown)
