"""The template path for traces against the plain protobuf path, and the modes' layouts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archive.formats.dumps.summaries import VECTOR_LAYOUTS, Mode, TensorCollector
from archive.formats.dumps.traces import NOT_A_TRACE, TraceDecoder
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.tfrecord.payloads import Payloads
from tests.support.dumps import CPU, vector

DEVICE = CPU.encode()


def trace(mode, proto, name=b"op", device=DEVICE, slot=0, wall_time=1.5, step=0):
    fields = {
        "tfdbg_context_id": b"graph",
        "op_name": name,
        "output_slot": slot,
        "tensor_debug_mode": mode,
        "tensor_proto": proto,
        "device_name": device,
    }
    event = DebugEvent(wall_time=wall_time, step=step, graph_execution_trace=fields)
    return event.SerializeToString()


def decode(decoder, payloads):
    """All that is known of each record; None for one that is no trace."""
    collected = TensorCollector(max_value_bytes=1 << 20)
    block = decoder.decode(Payloads.of(payloads), collected)
    rows = [None] * len(payloads)
    for group in collected.groups():
        columns = {name: column.tolist() for name, column in group.columns().items()}
        for index, record in enumerate(columns.pop("record")):
            assert rows[record] is None
            row = rows[record] = {name: column[index] for name, column in columns.items()}
            row["site"] = decoder.sites[row["site"]]
            row["times"] = (block.wall_time[record].tobytes(), block.event_step[record])
            row["failure"] = collected.failures.get(record)
    assert [row is None for row in rows] == (block.site == NOT_A_TRACE).tolist()
    return rows


@st.composite
def records(draw):
    mode = draw(st.sampled_from([*VECTOR_LAYOUTS, Mode.FULL_HEALTH, Mode.NO_TENSOR, 7, 99]))
    numbers = st.integers(0, 9) | st.integers(0, 2) | st.integers(0, 6) | st.integers(0, 1)
    values = draw(st.lists(numbers, min_size=11, max_size=11))[: len(VECTOR_LAYOUTS.get(mode, ()))]
    if values and draw(st.integers(0, 9)) == 0:
        values[-1] = draw(st.floats())
    payload = trace(
        mode,
        vector(values),
        name=draw(st.sampled_from([b"a", b"a", b"\xff\0"])),
        device=draw(st.sampled_from([DEVICE, DEVICE, b"/gpu:10", b""])),
        wall_time=draw(st.floats(1, 2e9) | st.floats()),
        step=draw(st.sampled_from([0, 0, 0, 5])),
    )
    position = draw(st.integers(0, len(payload) - 1))
    unknown_field, later_time = b"\xf8\x01\x07", b"\x09" + bytes(7) + b"\x40"
    oddities = [
        payload + unknown_field,
        payload + later_time,
        payload[:position],
        payload[:position] + bytes([payload[position] ^ 4]) + payload[position + 1 :],
    ]
    return draw(st.sampled_from([payload] * 6 + oddities))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(records(), min_size=1, max_size=15), min_size=2, max_size=3))
def test_templates_give_the_same_rows_as_protobuf(blocks):
    fast, plain = TraceDecoder(), TraceDecoder(use_templates=False)
    for payloads in [*blocks, *blocks]:
        assert decode(fast, payloads) == decode(plain, payloads)


@pytest.mark.parametrize("mode", [*VECTOR_LAYOUTS, Mode.NO_TENSOR])
def test_a_repeated_op_is_not_parsed_again(mode, monkeypatch):
    length = len(VECTOR_LAYOUTS.get(mode, ()))
    decoder = TraceDecoder()
    decode(decoder, [trace(mode, vector([0] * length))])
    monkeypatch.setattr("archive.formats.dumps.traces.DebugEvent", None)

    [row] = decode(decoder, [trace(mode, vector([1] * length), wall_time=9.0)])

    assert row["site"].op_name == "op"


@pytest.mark.parametrize(
    ("mode", "numbers", "known"),
    [
        (Mode.CURT_HEALTH, [7, 1], {"is_nonfinite": True, "nan_count": None}),
        (
            Mode.CONCISE_HEALTH,
            [7, 10, 1, 2, 3],
            {"element_count": 10, "neg_inf_count": 1, "pos_inf_count": 2, "nan_count": 3},
        ),
        (
            Mode.FULL_HEALTH,
            [7, -1, 19, 2, 21, 1, 2, 3, 4, 5, 6],
            {"dtype": 19, "rank": 2, "nan_count": 3, "negative_count": 4, "zero_count": 5},
        ),
        (Mode.SHAPE, [7, 3, 2, 0, 5, 0, 0, 0, 0, 0], {"shape": [5, 0], "is_nonfinite": None}),
        (Mode.SHAPE, [7, 1, 7, 48, 1, 3, 1, 2, 1, 4], {"shape": [-1, 1, 3, 1, 2, 1, 4]}),
        (Mode.CONCISE_HEALTH, [7, 10, float("nan"), 0, 0], {"is_nonfinite": None}),
        (Mode.CONCISE_HEALTH, [7, 10], {"is_nonfinite": None}),
    ],
)
def test_each_mode_is_read_in_its_own_order(mode, numbers, known):
    [row] = decode(TraceDecoder(), [trace(mode, vector(numbers))])

    assert {name: row.get(name) for name in known} == known
