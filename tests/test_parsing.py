from datetime import UTC, datetime

import pytest

from archive import UsageError, parsing


@pytest.mark.parametrize(
    ("text", "steps"),
    [("0", (0, 0)), ("5..9", (5, 9)), ("5-9", (5, 9)), ("5:", (5, None)), ("..9", (None, 9))],
)
def test_steps_are_one_or_a_range(text, steps):
    assert parsing.parse_steps(text) == steps


@pytest.mark.parametrize("text", ["", "..", "-1", "9..5", "1,2", "x", "9" * 19])
def test_other_steps_are_refused(text):
    with pytest.raises(UsageError):
        parsing.parse_steps(text)


def test_a_time_is_utc_unless_it_says_otherwise():
    noon = datetime(2025, 6, 12, 12, tzinfo=UTC)
    assert parsing.parse_moment("2025-06-12 12:00") == noon
    assert parsing.parse_moment("2025-06-12T14:00+02:00", end_of_day=True) == noon
