"""The bulk look-up against a dictionary."""

from hypothesis import given, settings
from hypothesis import strategies as st

from archive.formats.dumps.lookup import MAX_KEY_BYTES, MISSING, BulkLookup
from archive.formats.tfrecord.payloads import Payloads

# Few letters, so that keys are often prefixes of each other or differ by trailing zeros.
keys = st.lists(st.sampled_from([b"\0", b"a", b"abcdefgh"]), max_size=4).map(b"".join)


def find(lookup, asked, padding):
    payloads = Payloads.of([*asked, padding])[:-1]
    return lookup.find(payloads, payloads.starts, payloads.ends - payloads.starts).tolist()


def lookup_of(entries):
    lookup = BulkLookup()
    for key, value in entries.items():
        lookup.note_missed(key, value)
    return lookup


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(keys, st.integers(0, 99)), st.lists(keys))
def test_a_hit_is_what_a_dictionary_gives(entries, asked):
    expected = [entries.get(key, MISSING) for key in asked]

    at_the_end = find(lookup_of(entries), asked, padding=b"")
    inside = find(lookup_of(entries), asked, padding=b"a" * 40)

    for found in (at_the_end, inside):
        assert all(each in (right, MISSING) for each, right in zip(found, expected, strict=True))
    if not any(key.endswith(b"\0") for key in entries):
        assert inside == expected


def test_a_key_past_the_limit_is_never_taken_for_its_beginning():
    longest = b"k" * MAX_KEY_BYTES
    lookup = lookup_of({longest: 1, longest + b"!": 2})

    assert find(lookup, [longest, longest + b"!"], padding=b"") == [1, MISSING]


def test_a_late_key_is_found_once_it_has_been_missed_often_enough():
    lookup = lookup_of({b"%d" % number: number for number in range(1000)})
    find(lookup, [b"1"], padding=bytes(8))
    for _ in range(30):
        lookup.note_missed(b"late", 7)

    assert find(lookup, [b"late", b"999"], padding=bytes(8)) == [7, 999]
