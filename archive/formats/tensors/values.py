"""From a TensorProto to its statistics, digest and canonical content, and back to an array.

A value list may stop early, its last element standing for all the rest. So every tensor is first
brought to that shortest form, whichever way it was written. Both encodings then give the same
digest and the same statistics to the last bit, and a huge constant costs no more than a scalar.
"""

import hashlib
import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from archive.formats import limits
from archive.formats.errors import FormatError, LimitError
from archive.formats.protobuf.messages import TensorProto
from archive.formats.tensors.dtypes import DType, Kind, describe_dtype
from archive.formats.tensors.statistics import Statistics, measure, measure_each
from archive.formats.tensors.strings import pack_lengths, split_content, unpack_strings

DIGEST_BYTES = 16

_DESCRIPTIVE_FIELDS = ("dtype", "tensor_shape", "version_number")
_LIST_ELEMENTS = {
    "float_val": np.float32,
    "double_val": np.float64,
    "scomplex_val": np.float32,
    "dcomplex_val": np.float64,
    "half_val": np.int32,
    "int_val": np.int32,
    "int64_val": np.int64,
    "uint32_val": np.uint32,
    "uint64_val": np.uint64,
    "bool_val": np.bool_,
}
_TRUTH_VALUES = bytes([0] + [1] * 255)
_SCAN_BYTES = 1 << 18


class TensorValue(NamedTuple):
    """A decoded tensor. A count or statistic is None where the dtype has no such notion.

    All but the first three counts cover finite elements only. The norm is the Euclidean one, and
    is infinite only if its true value is past the range of float64.
    """

    dtype: int
    shape: tuple[int, ...]
    element_count: int
    nan_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    zero_count: int | None
    negative_count: int | None
    minimum: float | None
    maximum: float | None
    mean: float | None
    norm: float | None
    byte_size: int
    digest: bytes
    # In the layout of `tensor_content`. None when `byte_size` is over the caller's limit.
    content: bytes | None


# Statistics, the bytes to digest, the size of the whole content, and the content if it is wanted.
_Decoded = tuple[Statistics, Sequence[bytes | bytearray | memoryview], int, bytes | None]


def decode_tensor(proto: TensorProto, *, max_value_bytes: int) -> TensorValue:
    """Decodes and measures a tensor. Raises FormatError if its value does not fit its shape."""
    code = proto.dtype
    dtype = describe_dtype(code)
    shape = _shape_of(proto)
    count = _element_count(shape)
    if dtype.layout:
        decoded = _decode_numbers(proto, dtype, count, max_value_bytes)
    elif dtype.kind is Kind.STRING:
        decoded = _decode_strings(proto, dtype, count, max_value_bytes)
    else:
        decoded = _keep_opaque(proto, max_value_bytes)
    statistics, shortest_form, byte_size, content = decoded
    digest = _digest(code, shape, shortest_form)
    return TensorValue(code, shape, count, *statistics, byte_size, digest, content)


class PlainForm(NamedTuple):
    """A type and shape whose `tensor_content` is canonical as it comes."""

    dtype: int
    shape: tuple[int, ...]
    layout: np.dtype[Any]
    byte_size: int

    def fits(self, content: bytes) -> bool:
        """Whether the content is whole, and already in its shortest form."""
        width = self.layout.itemsize
        return len(content) == self.byte_size and content[-width:] != content[-2 * width : -width]

    def decode(self, contents: Sequence[bytes], *, max_value_bytes: int) -> list[TensorValue]:
        """As `decode_tensor`, for many contents that fit. Equal ones are measured once."""
        code, shape, layout, size = self
        digests = [_digest(code, shape, (content,)) for content in contents]
        distinct = dict(zip(digests, contents, strict=True))
        arrays = [np.frombuffer(content, layout) for content in distinct.values()]
        measured = measure_each(arrays, describe_dtype(code).kind)
        count, is_kept = len(arrays[0]), size <= max_value_bytes
        values = {
            digest: TensorValue(code, shape, count, *each, size, digest, data if is_kept else None)
            for (digest, data), each in zip(distinct.items(), measured, strict=True)
        }
        return [values[digest] for digest in digests]


def plain_form(proto: TensorProto) -> PlainForm | None:
    """Gives the tensor's form, if it is a plain one. Raises FormatError for an impossible shape."""
    return _plain_form(proto.dtype, _shape_of(proto))


@lru_cache(maxsize=4096)
def _plain_form(code: int, shape: tuple[int, ...]) -> PlainForm | None:
    dtype, count = describe_dtype(code), _element_count(shape)
    if not count or dtype.kind is Kind.BOOL or dtype.bit_mask or (layout := dtype.numpy) is None:
        return None
    return PlainForm(code, shape, layout, count * layout.itemsize)


def _digest(
    code: int, shape: Sequence[int], parts: Sequence[bytes | bytearray | memoryview]
) -> bytes:
    # With the processor's help SHA-256 ran at 1.4 GB/s, against 0.7 for BLAKE2 and 0.6 for MD5.
    digest = hashlib.sha256(struct.pack(f"<iB{len(shape)}q", code, len(shape), *shape))
    for part in parts:
        digest.update(part)
    return digest.digest()[:DIGEST_BYTES]


def to_array(dtype: int, shape: Sequence[int], content: bytes) -> NDArray[Any]:
    """Makes an array of `content`. Numbers share its memory; strings are `bytes` objects."""
    described, count = describe_dtype(dtype), _element_count(shape)
    if described.numpy is not None:
        _check_size(content, described, count * described.numpy.itemsize)
        flat = np.frombuffer(content, described.numpy)
    elif described.kind is Kind.STRING:
        flat = np.array(unpack_strings(content, count), dtype=object)
    elif described.layout:
        raise FormatError(f"reading a tensor of type {described.name} needs ml-dtypes 0.5 or later")
    else:
        raise FormatError(f"a tensor of type {described.name} has no value as an array")
    try:
        return flat.reshape(shape)
    except ValueError as error:
        raise FormatError(f"NumPy cannot hold an array of this shape: {error}") from None


def to_portable_array(dtype: int, shape: Sequence[int], content: bytes) -> NDArray[Any]:
    """Makes an array of a type that a .npy file holds without pickle or ml_dtypes."""
    array, kind = to_array(dtype, shape, content), describe_dtype(dtype).kind
    if kind is Kind.STRING:
        return _fixed_width(array)
    if array.dtype.type.__module__ == "numpy":
        return array
    with np.errstate(invalid="ignore"):
        return array.astype(np.float32 if kind is Kind.FLOAT else np.int8)


def _fixed_width(strings: NDArray[Any]) -> NDArray[Any]:
    flat = strings.ravel()
    if any(string.endswith(b"\0") for string in flat):
        raise FormatError("a string ends with a NUL byte, which a .npy file would drop")
    width = max(map(len, flat), default=0) or 1
    limits.check_size(
        "the size of the strings, padded to one width for a .npy file,",
        width * len(flat),
        limits.MAX_PADDED_STRING_BYTES,
    )
    return strings.astype(f"S{width}")


def _shape_of(proto: TensorProto) -> tuple[int, ...]:
    shape = proto.tensor_shape
    if shape.unknown_rank:
        raise FormatError("the tensor has a value but no known rank")
    dimensions = shape.dim
    if len(dimensions) > limits.MAX_TENSOR_RANK:
        raise LimitError(
            f"the tensor has {len(dimensions):,} dimensions, "
            f"past the limit of {limits.MAX_TENSOR_RANK}"
        )
    # A slice is a list, and spares the exception that ends iteration over a repeated field.
    return tuple([dimension.size for dimension in dimensions[:]])


def _element_count(shape: Sequence[int]) -> int:
    if shape and min(shape) < 0:
        raise FormatError(f"the tensor has a dimension of size {min(shape)}")
    count = math.prod(shape)
    if count > limits.MAX_TENSOR_ELEMENTS:
        raise LimitError(
            f"the tensor's shape is past the limit of {limits.MAX_TENSOR_ELEMENTS:,} elements"
        )
    return count


def _check_size(content: bytes, dtype: DType, size: int) -> None:
    if len(content) != size:
        raise FormatError(
            f"the {dtype.name} tensor holds {len(content):,} bytes where its shape needs {size:,}"
        )


def _decode_numbers(proto: TensorProto, dtype: DType, count: int, max_value_bytes: int) -> _Decoded:
    # The types that an older ml-dtypes lacks take a byte each, and lose only their statistics.
    layout = dtype.numpy
    width = 1 if layout is None else layout.itemsize
    size = count * width
    if data := proto.tensor_content:
        _check_size(data, dtype, size)
    else:
        data = _listed_numbers(proto, dtype, width, count)
    if dtype.kind is Kind.BOOL:
        data = data.translate(_TRUTH_VALUES)
    elif dtype.bit_mask:
        data = (np.frombuffer(data, np.uint8) & dtype.bit_mask).tobytes()

    kept = len(data) // width - _trailing_repeats(data, width)
    statistics = Statistics()
    if layout is not None:
        statistics = measure(np.frombuffer(data, layout, kept), count - kept, dtype.kind)
    content = None
    if size <= max_value_bytes:
        content = data + data[-width:] * (count - len(data) // width)
    return statistics, (memoryview(data)[: kept * width],), size, content


def _listed_numbers(proto: TensorProto, dtype: DType, width: int, count: int) -> bytes:
    """Lays the value list out as `tensor_content`, still as short as it was written."""
    values = _value_list(proto, dtype, count * 2 if dtype.kind is Kind.COMPLEX else count)
    if not values:
        return bytes(width if count else 0)
    if isinstance(values, bytes):
        return values
    if dtype.kind is Kind.COMPLEX and len(values) % 2:
        raise FormatError(f"the {dtype.name} tensor lists a real part without an imaginary one")
    array: NDArray[Any] = np.fromiter(values, _LIST_ELEMENTS[dtype.value_list], len(values))
    if array.itemsize > width:
        # Narrow integers and the bit patterns of 16-bit floats travel as int32.
        array = array.astype(f"u{width}")
    return array.tobytes()


def _value_list(proto: TensorProto, dtype: DType, room: int) -> Any:
    values = getattr(proto, dtype.value_list)
    if len(values) > room:
        raise FormatError(
            f"the {dtype.name} tensor lists {len(values):,} values where its shape holds {room:,}"
        )
    if not values:
        # An empty list means zeros, which would be a wrong answer if the value is elsewhere.
        for field, _ in proto.ListFields():
            if field.name not in _DESCRIPTIVE_FIELDS:
                raise FormatError(f"the {dtype.name} tensor has its value in {field.name}")
    return values


def _trailing_repeats(data: bytes | memoryview, width: int) -> int:
    """Counts the elements at the end that merely repeat the one before, bit for bit."""
    if len(data) <= width or data[-width:] != data[-2 * width : -width]:
        return 0
    end = len(data)
    while end > width:
        start = max(width, end - _SCAN_BYTES)
        chunk, earlier = bytes(data[start:end]), bytes(data[start - width : end - width])
        if chunk != earlier:
            differs = np.frombuffer(chunk, np.uint8) != np.frombuffer(earlier, np.uint8)
            return (len(data) - start - int(np.flatnonzero(differs)[-1]) - 1) // width
        end = start
    return len(data) // width - 1


def _decode_strings(proto: TensorProto, dtype: DType, count: int, max_value_bytes: int) -> _Decoded:
    if data := proto.tensor_content:
        lengths, text = split_content(data, count)
    else:
        strings = _value_list(proto, dtype, count) or ([b""] if count else [])
        lengths, text = [len(string) for string in strings], memoryview(b"".join(strings))
    if not count:
        return Statistics(), (), 0, b""

    width = lengths[-1]
    equally_long = next(
        (index for index, length in enumerate(reversed(lengths)) if length != width), len(lengths)
    )
    tail = text[len(text) - equally_long * width :]
    dropped = _trailing_repeats(tail, width) if width else equally_long - 1
    kept = len(lengths) - dropped
    prefix, text = pack_lengths(lengths[:kept]), text[: len(text) - dropped * width]

    repeats, last_prefix = count - kept, pack_lengths([width])
    size = len(prefix) + len(text) + repeats * (len(last_prefix) + width)
    content = None
    if size <= max_value_bytes:
        last = bytes(text[len(text) - width :])
        content = b"".join((prefix, last_prefix * repeats, text, last * repeats))
    return Statistics(), (struct.pack("<q", kept), prefix, text), size, content


def _keep_opaque(proto: TensorProto, max_value_bytes: int) -> _Decoded:
    """Keeps the content as it came, or else the proto's other value fields, serialised."""
    data = proto.tensor_content
    if not data:
        value = TensorProto()
        value.CopyFrom(proto)
        for name in _DESCRIPTIVE_FIELDS:
            value.ClearField(name)
        data = value.SerializeToString(deterministic=True)
    return Statistics(), (data,), len(data), data if len(data) <= max_value_bytes else None
