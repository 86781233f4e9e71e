import io
import math
import struct
from fractions import Fraction

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archive.formats.errors import FormatError, LimitError
from archive.formats.protobuf.messages import DebugEvent, TensorProto
from archive.formats.protobuf.wire import encode_varint
from archive.formats.tensors import dtypes
from archive.formats.tensors.dtypes import DTYPES, STRING, Kind, dtype_name
from archive.formats.tensors.values import decode_tensor, to_array, to_portable_array
from tests.support.dumps import payloads_of
from tests.support.samples import expected, sample

FLOAT32, FLOAT64, COMPLEX64, BOOL, VARIANT = 1, 2, 8, 10, 21
NUMERIC = [code for code, dtype in DTYPES.items() if dtype.numpy is not None and code < 100]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def proto(dtype, shape, **value):
    return TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": n} for n in shape]}, **value)


def decode(tensor, limit=1 << 24):
    return decode_tensor(tensor, max_value_bytes=limit)


def packed(strings):
    return b"".join([*(encode_varint(len(string)) for string in strings), *strings])


def recorded(name, suffix):
    (path,) = sample(name).glob(f"*.{suffix}")
    return [DebugEvent.FromString(payload) for payload in payloads_of(path)]


def as_in_expected_json(value):
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, complex):
        return [as_in_expected_json(value.real), as_in_expected_json(value.imag)]
    return value if math.isfinite(value) else repr(value)


@pytest.mark.parametrize("name", ["dtypes_full_tensor", "mode_full_tensor"])
def test_values_agree_with_tensorflow(name):
    (answers,) = expected(name)["file_sets"]
    traces, executions = recorded(name, "graph_execution_traces"), recorded(name, "execution")
    pairs = [
        (traces[answer["index"]].graph_execution_trace.tensor_proto, answer["tensor"])
        for answer in answers["trace_values"]
    ]
    for answer in answers["eager_values"]:
        protos = executions[answer["index"]].execution.tensor_protos
        pairs += zip(protos, answer["tensors"], strict=True)
    assert len(pairs) > 8
    for tensor, answer in pairs:
        value = decode(tensor)
        elements = to_array(value.dtype, value.shape, value.content).ravel().tolist()
        assert list(value.shape) == answer["shape"]
        assert [as_in_expected_json(element) for element in elements[:11]] == answer["values"]


def test_non_finite_counts_agree_with_tensorflow():
    (answers,) = expected("dtypes_full_tensor")["file_sets"]
    traces = recorded("dtypes_full_tensor", "graph_execution_traces")
    values = [decode(event.graph_execution_trace.tensor_proto) for event in traces]
    assert answers["nonfinite_traces"]["elements"] == {
        "neginf": sum(value.neg_inf_count or 0 for value in values),
        "posinf": sum(value.pos_inf_count or 0 for value in values),
        "nan": sum(value.nan_count or 0 for value in values),
    }


@st.composite
def short_arrays(draw):
    """A dtype, some elements from anywhere in its range, and how often the last one repeats."""
    code = draw(st.sampled_from(NUMERIC))
    dtype = DTYPES[code]
    if dtype.kind in (Kind.FLOAT, Kind.COMPLEX):
        parts = st.floats() | st.sampled_from([0.0, -0.0, 1.0, math.inf, -math.inf, math.nan])
        elements = st.builds(complex, parts, parts) if dtype.kind is Kind.COMPLEX else parts
        with np.errstate(all="ignore"):
            palette = np.array(draw(st.lists(elements, min_size=1, max_size=6))).astype(dtype.numpy)
    else:
        mask = 1 if dtype.kind is Kind.BOOL else dtype.bit_mask or 0xFF
        noise = draw(st.binary(min_size=24, max_size=24))
        palette = np.frombuffer(bytes(byte & mask for byte in noise), dtype.numpy)
    random = np.random.default_rng(draw(st.integers(0, 99)))
    picks = random.integers(len(palette), size=draw(st.sampled_from([1, 2, 5, 48, 49, 90])))
    return code, palette[picks], draw(st.sampled_from([0, 1, 70]))


def as_list(code, array):
    field = DTYPES[code].value_list
    if field == "float8_val":
        return {field: array.tobytes()}
    if field == "half_val":
        array = array.view(np.uint16)
    if DTYPES[code].kind is Kind.COMPLEX:
        array = array.view(array.real.dtype)
    return {field: array.tolist()}


def slow_counts(elements):
    counts = {"nan": 0, "+inf": 0, "-inf": 0}
    finite = []
    for element in elements:
        parts = (element.real, element.imag)
        if any(map(math.isnan, parts)):
            counts["nan"] += 1
        elif math.inf in parts:
            counts["+inf"] += 1
        elif -math.inf in parts:
            counts["-inf"] += 1
        else:
            finite.append(element)
    return tuple(counts.values()), finite


@seeded
@given(short_arrays())
def test_both_encodings_give_the_statistics_of_a_slow_reference(case):
    code, short, repeats = case
    whole = np.concatenate([short, short[-1:].repeat(repeats)])
    value = decode(proto(code, whole.shape, tensor_content=whole.tobytes()))
    assert decode(proto(code, whole.shape, **as_list(code, short))) == value
    assert (value.content, value.byte_size) == (whole.tobytes(), whole.nbytes)

    counts, finite = slow_counts(whole.tolist())
    assert (value.nan_count, value.pos_inf_count, value.neg_inf_count) == counts
    assert value.zero_count == finite.count(0)
    norm = math.hypot(*(part for x in finite for part in (x.real, x.imag)))
    assert value.norm == (pytest.approx(norm, rel=1e-12, abs=1e-320) if finite else None)
    if DTYPES[code].kind is Kind.COMPLEX or not finite:
        assert (value.minimum, value.maximum, value.mean) == (None, None, None)
    else:
        assert value.negative_count == sum(element < 0 for element in finite)
        assert (value.minimum, value.maximum) == (float(min(finite)), float(max(finite)))
        mean = float(sum(map(Fraction, finite)) / len(finite))
        assert abs(value.mean - mean) <= 1e-13 * max(map(abs, finite)) + 1e-320


@seeded
@given(
    st.lists(st.sampled_from([b"", b"a", b"b", b"\0\xff", b"aa", b"x" * 200]), min_size=1),
    st.integers(0, 3),
)
def test_both_encodings_of_strings_give_one_value(short, repeats):
    whole = short + short[-1:] * repeats
    value = decode(proto(STRING, [len(whole)], tensor_content=packed(whole)))
    assert decode(proto(STRING, [len(whole)], string_val=short)) == value
    assert (value.content, value.byte_size) == (packed(whole), len(packed(whole)))
    assert to_array(STRING, value.shape, value.content).tolist() == whole
    assert (value.nan_count, value.zero_count, value.norm) == (None, None, None)


@pytest.mark.parametrize("run", [0, 1, 65_535, 65_536, 200_000])
def test_tensor_of_many_chunks_is_measured_whole(run):
    array = np.random.default_rng(0).normal(size=300_000).astype(np.float32)
    array[[5, 70_000, 99_000]] = np.nan, np.inf, -np.inf
    array[len(array) - run :] = 0
    finite = array[np.isfinite(array)].astype(np.float64)
    value = decode(proto(FLOAT32, array.shape, tensor_content=array.tobytes()))
    assert (value.nan_count, value.pos_inf_count, value.neg_inf_count) == (1, 1, 1)
    assert (value.zero_count, value.negative_count) == (run, (finite < 0).sum())
    assert (value.minimum, value.maximum) == (finite.min(), finite.max())
    assert (value.mean, value.norm) == pytest.approx((finite.mean(), np.linalg.norm(finite)))


@pytest.mark.parametrize("count", [4, 100])
@pytest.mark.parametrize("scale", [1e-200, 1e200, 1e307])
def test_mean_and_norm_survive_extreme_magnitudes(count, scale):
    value = decode(proto(FLOAT64, [count], double_val=[scale, 1.5 * scale] * (count // 2)))
    assert value.mean / scale == pytest.approx(1.25)
    assert value.norm / scale == pytest.approx(math.sqrt(3.25 * count / 2))


def test_different_values_have_different_digests():
    tensors = [
        proto(FLOAT32, []),
        proto(FLOAT32, [0]),
        proto(FLOAT32, [2]),
        proto(FLOAT32, [1, 2]),
        proto(3, [2]),
        proto(FLOAT32, [2], float_val=[0.0, -0.0]),
        proto(FLOAT32, [3], float_val=[1, 2, 2]),
        proto(FLOAT32, [3], float_val=[1, 1, 2]),
        proto(STRING, [2], string_val=[b"ab", b""]),
        proto(STRING, [2], string_val=[b"a", b"b"]),
        proto(STRING, [2], string_val=[b"a", b"a"]),
    ]
    assert len({decode(tensor).digest for tensor in tensors}) == len(tensors)


def test_value_over_the_limit_keeps_everything_but_its_content():
    tensor = proto(FLOAT32, [4], float_val=[3])
    kept, left_out = decode(tensor, limit=16), decode(tensor, limit=15)
    assert (kept.content, left_out.content) == (struct.pack("<4f", 3, 3, 3, 3), None)
    assert (left_out.digest, left_out.norm, left_out.byte_size) == (kept.digest, 6, 16)


def test_empty_list_means_zeros_and_empty_shape_means_nothing():
    assert decode(proto(FLOAT32, [3])).zero_count == 3
    assert decode(proto(STRING, [2])).content == b"\0\0"
    empty = decode(proto(FLOAT32, [3, 0]))
    assert (empty.content, empty.nan_count, empty.mean) == (b"", 0, None)


def test_any_non_zero_byte_is_true():
    assert decode(proto(BOOL, [2], tensor_content=b"\7\0")).content == b"\1\0"


def test_reference_and_unknown_dtypes_are_named():
    assert [dtype_name(code) for code in (1, 101, 57)] == ["float32", "float32_ref", "unknown(57)"]
    assert decode(proto(101, [], float_val=[2])).mean == 2


def test_opaque_types_keep_their_bytes_and_claim_no_health():
    unknown = decode(proto(57, [2], tensor_content=b"xyz"))
    assert (unknown.content, unknown.nan_count) == (b"xyz", None)
    variant = decode(proto(VARIANT, [], variant_val=[{"type_name": b"list"}]))
    assert TensorProto.FromString(variant.content).variant_val[0].type_name == b"list"
    with pytest.raises(FormatError, match="variant has no value"):
        to_array(VARIANT, (), variant.content)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (proto(FLOAT32, [2], tensor_content=b"1234"), "holds 4 bytes where its shape needs 8"),
        (proto(FLOAT32, [1], float_val=[1, 2]), "lists 2 values"),
        (proto(FLOAT32, [1], double_val=[1]), "value in double_val"),
        (proto(FLOAT32, [-1]), "size -1"),
        (proto(COMPLEX64, [2], scomplex_val=[1, 2, 3]), "without an imaginary"),
        (proto(STRING, [2], tensor_content=b"\1\5ab"), "do not hold 2 strings"),
        (proto(STRING, [1], tensor_content=b"\xff" * 20), "do not hold 1 strings"),
        (TensorProto(dtype=FLOAT32, tensor_shape={"unknown_rank": True}), "no known rank"),
        (proto(FLOAT32, [1] * 255), "limit of 254"),
    ],
)
def test_malformed_tensor_is_refused_with_its_cause(tensor, cause):
    with pytest.raises(FormatError, match=cause):
        decode(tensor)


def saved_and_loaded(array):
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    file.seek(0)
    return np.load(file)


@pytest.mark.parametrize("code", NUMERIC, ids=dtype_name)
def test_npy_file_loses_nothing(code):
    noise = bytes(range(256))
    shape = (2, 128 // DTYPES[code].numpy.itemsize)
    content = decode(proto(code, shape, tensor_content=noise)).content
    loaded = saved_and_loaded(to_portable_array(code, shape, content))
    assert loaded.dtype.kind in "fiubc"
    assert repr(loaded.tolist()) == repr(to_array(code, shape, content).tolist())


def test_strings_are_saved_only_where_nothing_is_lost():
    strings = [b"", b"a\0b", b"\xff"]
    assert saved_and_loaded(to_portable_array(STRING, [3], packed(strings))).tolist() == strings
    with pytest.raises(FormatError, match="NUL"):
        to_portable_array(STRING, [1], packed([b"a\0"]))
    lopsided = [b"x" * 100_000] + [b""] * 20_000
    with pytest.raises(LimitError, match="padded"):
        to_portable_array(STRING, [len(lopsided)], packed(lopsided))


@pytest.mark.parametrize("code", [31, 32, 33], ids=dtype_name)
def test_a_type_that_ml_dtypes_lacks_keeps_its_value_and_has_no_statistics(code, monkeypatch):
    listed = {"float8_val": b"\1\2"} if code == 33 else {"int_val": [1, 2]}
    digest = decode(proto(code, [4], tensor_content=b"\1\2\2\2")).digest
    monkeypatch.delattr(f"ml_dtypes.{DTYPES[code].layout}", raising=False)
    monkeypatch.delitem(np.sctypeDict, DTYPES[code].layout, raising=False)
    monkeypatch.setattr(dtypes, "_numpy_dtype", dtypes._numpy_dtype.__wrapped__)

    value = decode(proto(code, [4], **listed))
    assert (value.content, value.digest) == (b"\1\2\2\2", digest)
    assert (value.nan_count, value.zero_count, value.maximum) == (None, None, None)
    with pytest.raises(FormatError, match=r"needs ml-dtypes 0\.5"):
        to_array(code, [4], value.content)


def test_checksums_are_computed_in_c():
    assert google_crc32c.implementation == "c"
