"""Framing: every cut, every flipped byte, and what must not exhaust memory."""

import struct
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archive.formats.tfrecord.checksums import masked_crc
from archive.formats.tfrecord.framing import (
    Damage,
    DamageKind,
    Records,
    read_records,
    split_in_bulk,
    split_one_by_one,
)
from tests.support.dumps import framed, record_offsets

PAYLOADS = [b"first", b"", b"third record", bytes(40), b"the last one"]
DATA = b"".join(map(framed, PAYLOADS))
OFFSETS = record_offsets(DATA)

seeded = settings(derandomize=True, deadline=None, max_examples=150)
payload_lists = st.lists(st.binary(max_size=80), max_size=12)


def read(data, start=0, **options):
    """The intact payloads, the damage, and the offset to resume from."""
    payloads, damage = [], []
    for piece in read_records(BytesIO(data), start, len(data), **options):
        if isinstance(piece, Records):
            payloads += piece.payloads
        else:
            damage.append(piece)
        start = start if piece.end is None else piece.end
    return payloads, damage, start


def test_the_checksum_is_the_masked_castagnoli_crc():
    assert masked_crc(b"123456789") == 0xC78AB0E5


@seeded
@given(payload_lists, st.integers(1, 200))
def test_block_size_is_invisible(payloads, block_bytes):
    data = b"".join(map(framed, payloads))

    assert read(data, block_bytes=block_bytes) == (payloads, [], len(data))


@pytest.mark.parametrize("block_bytes", [1, 30, 4096])
def test_a_cut_at_any_byte_is_no_damage_and_resumes(block_bytes):
    for cut in range(len(DATA) + 1):
        before, damage, offset = read(DATA[:cut], block_bytes=block_bytes)
        after, more_damage, _ = read(DATA, offset, block_bytes=block_bytes)

        assert offset == max(each for each in OFFSETS if each <= cut)
        assert (before + after, damage + more_damage) == (PAYLOADS, [])


@seeded
@given(payload_lists.filter(bool), st.data())
def test_a_flipped_bit_costs_exactly_its_own_record(payloads, draw):
    data = bytearray(b"".join(map(framed, payloads)))
    offsets = record_offsets(data)
    position = draw.draw(st.integers(0, len(data) - 1))
    data[position] ^= 1 << draw.draw(st.integers(0, 7))
    hit = max(index for index, offset in enumerate(offsets) if offset <= position)
    is_last = hit == len(payloads) - 1
    kind = DamageKind.BAD_LENGTH if position - offsets[hit] < 12 else DamageKind.BAD_PAYLOAD

    intact, damage, _ = read(bytes(data), block_bytes=draw.draw(st.integers(1, 500)))

    assert intact == payloads[:hit] + payloads[hit + 1 :]
    assert damage == [
        Damage(kind, offsets[hit], None if is_last else offsets[hit + 1], not is_last)
    ]


# Events, as they are written; some hold what looks like a record, and a few start otherwise.
events = st.binary(max_size=30).map(b"\x09".__add__)
mostly_events = st.lists(
    events | events | events | events.map(lambda event: b"\x09" + framed(event)) | st.binary(),
    min_size=1,
    max_size=25,
)


@seeded
@given(mostly_events, st.lists(st.integers(0, 10_000), max_size=2), st.integers(0, 20))
def test_splitting_in_bulk_agrees_with_splitting_one_by_one(payloads, flipped_bits, cut):
    block = bytearray(b"".join(map(framed, payloads)))
    for bit in flipped_bits:
        block[bit // 8 % len(block)] ^= 1 << bit % 8
    block = bytes(block[: len(block) - cut])

    in_bulk = list(split_in_bulk(block) or [])

    assert in_bulk == list(split_one_by_one(block))[: len(in_bulk)]


def test_bulk_splitting_takes_a_block_of_events_but_none_with_a_flipped_bit():
    payloads = [b"\x09", b"\x09ab", b"\x09" * 9, b"\x09" + bytes(20)]
    block = b"".join(map(framed, payloads))

    assert list(split_in_bulk(block)) == payloads
    for bit in range(8 * len(block)):
        damaged = (int.from_bytes(block, "little") ^ 1 << bit).to_bytes(len(block), "little")
        hit = sum(offset <= bit // 8 for offset in record_offsets(block)) - 1
        assert list(split_in_bulk(damaged) or []) in ([], payloads[:hit])


def test_a_record_that_lost_bytes_does_not_swallow_the_next():
    intact, [damage], _ = read(DATA[: OFFSETS[2] + 14] + DATA[OFFSETS[2] + 24 :])

    assert intact == PAYLOADS[:2] + PAYLOADS[3:]
    assert not damage.is_one_record


def test_a_zeroed_stretch_hides_an_unknown_number_of_records():
    holed = DATA[: OFFSETS[1]] + bytes(OFFSETS[3] - OFFSETS[1]) + DATA[OFFSETS[3] :]

    assert read(holed)[:2] == (
        [PAYLOADS[0], *PAYLOADS[3:]],
        [Damage(DamageKind.BAD_LENGTH, OFFSETS[1], OFFSETS[3], is_one_record=False)],
    )


class Metered(BytesIO):
    largest_read = 0

    def read(self, count):
        self.largest_read = max(self.largest_read, count)
        return super().read(count)


def test_neither_a_huge_length_nor_a_zeroed_tail_is_read_whole():
    length = struct.pack("<Q", 1 << 60)
    huge = length + struct.pack("<I", masked_crc(length))
    stream = Metered(huge + DATA + bytes(8 << 20))

    too_large, records, zeros = read_records(stream, 0, len(stream.getvalue()))

    assert (too_large.kind, zeros.end) == (DamageKind.TOO_LARGE, None)
    assert list(records.payloads) == PAYLOADS
    assert stream.largest_read <= 1 << 20
