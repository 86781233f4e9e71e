"""Spans' arithmetic against plain sets of instants."""

import numpy as np
import pytest

from archive.formats.captures.spans import NOWHERE, Spans, rows_by_group


def instants(spans):
    return {time for start, end in spans.tolist() for time in range(start, end)}


@pytest.fixture(params=range(40))
def pair(request):
    rng = np.random.default_rng(request.param)
    starts = (rng.integers(0, 60, rng.integers(0, 14)) for _ in range(2))
    return [Spans(start, start + rng.integers(-2, 15, len(start))) for start in starts]


def test_sets_of_time(pair):
    a, b = pair
    assert instants(Spans.union(a, b)) == instants(a) | instants(b)
    assert instants(a.without(b)) == instants(a) - instants(b)
    assert instants(a.within(b)) == instants(a) & instants(b)
    assert a.time_in(b).tolist() == [len(instants(a) & set(range(*span))) for span in b.tolist()]
    assert a.starts_in(b).tolist() == [
        sum(start <= time < end for time in a.start) for start, end in b.tolist()
    ]


def test_nesting(pair):
    a, b = pair
    ordered = sorted(enumerate(a.tolist()), key=lambda item: (item[1].start, -item[1].end))
    for place, (row, span) in enumerate(ordered):
        around = [other for other, outer in ordered[:place] if outer.end >= span.end]
        assert a.parents()[row] == (around[-1] if around else NOWHERE)
        assert (row in a.outermost()) == (not around)
    b = b[b.length >= 0]
    assert a.encloses(b).tolist() == [
        any(outer.start <= start and end <= outer.end for outer in a.tolist())
        for start, end in b.tolist()
    ]


def test_rows_outside_every_group_are_left_out():
    groups = rows_by_group(np.array([2, NOWHERE, 0, 2]), 4)
    assert [rows.tolist() for rows in groups] == [[2], [], [0, 3], []]
    assert rows_by_group(np.array([NOWHERE]), 0) == []
