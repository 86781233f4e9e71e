"""Values that are decoded together, against each one decoded alone."""

import numpy as np
import pytest

from archive.formats.dumps.summaries import Mode, TensorCollector
from archive.formats.protobuf.messages import TensorProto
from archive.formats.tensors.dtypes import DTYPES
from archive.formats.tensors.values import decode_tensor

LIMIT = 50_000
NUMERIC = [code for code, dtype in DTYPES.items() if code < 100 and dtype.numpy is not None]


def contents(rng, layout, length):
    """Any bits at all, ordinary numbers, zeros of both signs, and a repeated end."""
    yield rng.bytes(length * layout.itemsize)
    with np.errstate(all="ignore"):
        for scale in (1, 1, 1e-150, 1e307):
            yield (rng.normal(size=length) * scale).astype(layout).tobytes()
        for choices in ([0.0, -0.0, 1], [0.0, -0.0, -1], [0.0, -0.0], [np.inf, np.nan, 1], [2]):
            yield rng.choice(choices, length).astype(layout).tobytes()


@pytest.mark.parametrize("code", NUMERIC)
def test_values_decoded_together_are_the_same_to_the_last_bit(code):
    rng = np.random.default_rng(code)
    shapes = [[], [0], [7, 7], [1, 49], [5], [130, 3], [20_001]]
    protos = [
        TensorProto(
            dtype=code, tensor_shape={"dim": [{"size": n} for n in shape]}, tensor_content=content
        )
        for shape in shapes
        for content in contents(rng, DTYPES[code].numpy, int(np.prod(shape)))
    ]
    protos = [protos[index] for index in rng.integers(len(protos), size=2 * len(protos))]
    collected = TensorCollector(LIMIT)

    for record, proto in enumerate(protos):
        collected.add(record, 0, Mode.FULL_TENSOR, proto)

    together = {}
    for group in collected.groups():
        assert (np.diff(group.record) > 0).all()
        together.update(zip(group.record.tolist(), group.value_digest.tolist(), strict=True))
    for record, proto in enumerate(protos):
        ours, alone = (
            collected.values[together[record]],
            decode_tensor(proto, max_value_bytes=LIMIT),
        )
        # Text tells the two zeros apart.
        assert (repr(ours[:-1]), ours.content) == (repr(alone[:-1]), alone.content)
