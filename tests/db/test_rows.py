import math
import sys
from decimal import Decimal

import pytest

from archive import Rows, UsageError

BIG = 2**62 + 1
ROWS = Rows(
    ["op", "id", "mean", "share", "tags"],
    [("<script>", BIG, math.inf, Decimal("0.5"), {"a": "1"}), ("b", None, None, None, {})],
    hidden=3,
)


def test_rows_read_like_a_list_of_dictionaries():
    assert len(ROWS) == 2
    assert ROWS[-1] == {"op": "b", "id": None, "mean": None, "share": None, "tags": {}}
    assert [row["op"] for row in ROWS[:1]] == ["<script>"]


def test_a_repeated_column_name_loses_no_column():
    assert dict(Rows(["a", "a", "a_2"], [(1, 2, 3)])[0]) == {"a": 1, "a_3": 2, "a_2": 3}


def test_a_notebook_gets_text_as_text_and_learns_of_hidden_rows():
    page = ROWS._repr_html_()
    assert "<td>&lt;script&gt;</td>" in page
    assert "Rows not shown: 3." in page


def test_pandas_keeps_a_large_integer_exact_beside_a_null():
    frame = ROWS.to_pandas()
    assert int(frame["id"][0]) == BIG
    assert frame["id"].isna().tolist() == [False, True]
    assert frame["share"].dtype == float


def test_arrow_keeps_nulls_apart_from_numbers():
    assert ROWS.to_arrow().to_pylist() == [
        {"op": "<script>", "id": BIG, "mean": math.inf, "share": 0.5, "tags": '{"a": "1"}'},
        {"op": "b", "id": None, "mean": None, "share": None, "tags": "{}"},
    ]


def test_a_missing_optional_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(UsageError, match="pip install pandas"):
        ROWS.to_pandas()
