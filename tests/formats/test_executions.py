"""Executions read as columns, against the plain protobuf path."""

import random

import numpy as np
import pytest

from archive.formats.dumps.executions import ExecutionDecoder
from archive.formats.dumps.summaries import VECTOR_LAYOUTS, Mode
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.tfrecord.payloads import Payloads
from fuzz.targets import decoded_executions as decode
from tests.support.dumps import vector

IDS = [0, 1, 127, 128, 20_000, 2**31, 2**56, 2**63 - 1, -1]
MODES = [*VECTOR_LAYOUTS, Mode.NO_TENSOR, Mode.FULL_TENSOR, 0, 99, -1]


def execution(rng, mode):
    length = len(VECTOR_LAYOUTS.get(mode, [0]))

    def proto():
        numbers = rng.choices([0, 1, 2, 3] * 20 + [0.5, float("nan")], k=length)
        listed = {"dtype": 1, "tensor_shape": {"dim": [{"size": length}]}, "float_val": numbers}
        return rng.choice([vector(numbers)] * 8 + [{}, {}, vector([*numbers, 0]), listed])

    recorded = {
        "op_type": rng.choice([b"Add", b"__inference_f_1", b""]),
        "num_outputs": rng.choice([1, 1, 0, -1]),
        "graph_id": rng.choice([b"", b"\xff"]),
        "input_tensor_ids": rng.choices(IDS, k=rng.choice([0, 1, 2, 200])),
        "output_tensor_ids": rng.choices(IDS, k=rng.randrange(3)),
        "tensor_debug_mode": mode,
        "tensor_protos": [proto() for _ in range(rng.choice([1, 1, 0, 3]))],
        "code_location": rng.choice([None, {"stack_frame_ids": [b"a" * 36] * rng.choice([1, 9])}]),
        "output_tensor_device_ids": rng.choice([[1], [1], [], [2, -1]]),
    }
    time, step = rng.choice([rng.random(), 0, float("nan")]), rng.choice([0, 0, *IDS])
    return DebugEvent(wall_time=time, step=step, execution=recorded).SerializeToString()


def spoilt(rng, payload):
    at = rng.randrange(len(payload))
    flipped = payload[:at] + bytes([payload[at] ^ 1 << rng.randrange(8)]) + payload[at + 1 :]
    unknown_field, other = b"\xf8\x01\x07", DebugEvent(graph_id=b"g").SerializeToString()
    return rng.choice([flipped] * 12 + [payload[:at], payload * 2, payload + unknown_field, other])


@pytest.mark.parametrize("seed", range(4))
def test_columns_give_the_same_rows_as_protobuf(seed, monkeypatch):
    monkeypatch.setattr("archive.formats.dumps.executions._MAX_KEPT_BYTES", 10_000)
    rng = random.Random(seed)
    fast, plain = ExecutionDecoder(1000), ExecutionDecoder(1000, use_columns=False)
    for _ in range(60):
        modes = rng.sample(MODES, 2)
        payloads = [execution(rng, rng.choice(modes)) for _ in range(rng.randint(1, 6))]
        assert decode(fast, payloads) == decode(plain, payloads)
        payloads.insert(rng.randint(0, len(payloads)), spoilt(rng, rng.choice(payloads)))
        assert decode(fast, payloads) == decode(plain, payloads)


@pytest.mark.parametrize("mode", VECTOR_LAYOUTS)
def test_an_op_is_not_parsed_again_when_its_ids_grow(mode, monkeypatch):
    def record(tensor_id):
        protos = [vector([tensor_id % 3] * len(VECTOR_LAYOUTS[mode])), {}]
        recorded = {"input_tensor_ids": [tensor_id, 5], "tensor_protos": protos}
        event = DebugEvent(wall_time=tensor_id, execution={**recorded, "tensor_debug_mode": mode})
        return event.SerializeToString()

    decoder = ExecutionDecoder(0)
    decoder.decode(Payloads.of([record(1)]))
    later = Payloads.of([record(200), record(2**40)])
    monkeypatch.setattr("archive.formats.dumps.executions.DebugEvent", None)

    found = decoder.decode(later).executions

    assert np.array_equal(found.input_tensor_ids.values, [200, 5, 2**40, 5])
    assert found.wall_time.tolist() == [200, 2**40]
