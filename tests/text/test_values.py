import math
from datetime import timedelta

import pytest

from archive import text


@pytest.mark.parametrize(
    ("render", "value", "expected"),
    [
        (text.duration, 0.25, "0.25 us"),
        (text.duration, 999.7, "1 ms"),
        (text.duration, -3515, "-3.52 ms"),
        (text.duration, 90e6, "1.5 min"),
        (text.duration, None, "-"),
        (text.size, 0, "0 B"),
        (text.size, 1_572_864, "1.57 MB"),
        (text.number, 12345678.9, "12345679"),
        (text.number, -math.inf, "-inf"),
    ],
)
def test_figures_read_naturally(render, value, expected):
    assert render(value) == expected


@pytest.mark.parametrize(
    ("seconds", "words"), [(106, "106 s"), (200, "3 min"), (90_000, "25 h"), (300_000, "3 days")]
)
def test_an_age_is_in_whole_units(seconds, words):
    assert text.age(timedelta(seconds=seconds)) == words
