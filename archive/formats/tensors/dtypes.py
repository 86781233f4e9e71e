"""TensorFlow's element types: their codes, names and layouts."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import Any

import numpy as np

FLOAT32, FLOAT64, STRING = 1, 2, 7
_REFERENCE_OFFSET = 100


class Kind(Enum):
    FLOAT = auto()
    INTEGER = auto()
    BOOL = auto()
    COMPLEX = auto()
    STRING = auto()
    OPAQUE = auto()


@dataclass(frozen=True, slots=True)
class DType:
    name: str
    kind: Kind
    # None for strings and opaque types, whose elements have no fixed width.
    layout: str | None = None
    # The TensorProto list that holds the value when `tensor_content` does not.
    value_list: str = ""
    # Types narrower than a byte still take one each. These are the bits that count.
    bit_mask: int | None = None

    @property
    def numpy(self) -> np.dtype[Any] | None:
        """The NumPy type; None without a layout, or if the installed ml-dtypes lacks it."""
        return None if self.layout is None else _numpy_dtype(self.layout)


@cache
def _numpy_dtype(layout: str) -> np.dtype[Any] | None:
    if layout in np.sctypeDict:
        return np.dtype(layout)
    import ml_dtypes  # Takes half a second, which a run without such values need not pay.

    # TensorFlow 2.15 to 2.17 hold ml-dtypes at versions without the 2-bit types and float4.
    narrow = getattr(ml_dtypes, layout, None)
    return None if narrow is None else np.dtype(narrow)


def _number(kind: Kind, layout: str, value_list: str, name: str = "", bits: int = 0) -> DType:
    return DType(name or layout, kind, layout, value_list, (1 << bits) - 1 if bits else None)


_VALUE_TYPES = {
    0: DType("invalid", Kind.OPAQUE),
    FLOAT32: _number(Kind.FLOAT, "float32", "float_val"),
    FLOAT64: _number(Kind.FLOAT, "float64", "double_val"),
    3: _number(Kind.INTEGER, "int32", "int_val"),
    4: _number(Kind.INTEGER, "uint8", "int_val"),
    5: _number(Kind.INTEGER, "int16", "int_val"),
    6: _number(Kind.INTEGER, "int8", "int_val"),
    STRING: DType("string", Kind.STRING, value_list="string_val"),
    8: _number(Kind.COMPLEX, "complex64", "scomplex_val"),
    9: _number(Kind.INTEGER, "int64", "int64_val"),
    10: _number(Kind.BOOL, "bool", "bool_val"),
    11: _number(Kind.INTEGER, "int8", "int_val", "qint8"),
    12: _number(Kind.INTEGER, "uint8", "int_val", "quint8"),
    13: _number(Kind.INTEGER, "int32", "int_val", "qint32"),
    14: _number(Kind.FLOAT, "bfloat16", "half_val"),
    15: _number(Kind.INTEGER, "int16", "int_val", "qint16"),
    16: _number(Kind.INTEGER, "uint16", "int_val", "quint16"),
    17: _number(Kind.INTEGER, "uint16", "int_val"),
    18: _number(Kind.COMPLEX, "complex128", "dcomplex_val"),
    19: _number(Kind.FLOAT, "float16", "half_val"),
    20: DType("resource", Kind.OPAQUE),
    21: DType("variant", Kind.OPAQUE),
    22: _number(Kind.INTEGER, "uint32", "uint32_val"),
    23: _number(Kind.INTEGER, "uint64", "uint64_val"),
    24: _number(Kind.FLOAT, "float8_e5m2", "float8_val"),
    25: _number(Kind.FLOAT, "float8_e4m3fn", "float8_val"),
    26: _number(Kind.FLOAT, "float8_e4m3fnuz", "float8_val"),
    27: _number(Kind.FLOAT, "float8_e4m3b11fnuz", "float8_val"),
    28: _number(Kind.FLOAT, "float8_e5m2fnuz", "float8_val"),
    29: _number(Kind.INTEGER, "int4", "int_val", bits=4),
    30: _number(Kind.INTEGER, "uint4", "int_val", bits=4),
    31: _number(Kind.INTEGER, "int2", "int_val", bits=2),
    32: _number(Kind.INTEGER, "uint2", "int_val", bits=2),
    33: _number(Kind.FLOAT, "float4_e2m1fn", "float8_val", bits=4),
}

DTYPES: dict[int, DType] = _VALUE_TYPES | {
    code + _REFERENCE_OFFSET: replace(dtype, name=f"{dtype.name}_ref")
    for code, dtype in _VALUE_TYPES.items()
    if code
}


def describe_dtype(code: int) -> DType:
    """Looks a type up. A code from a newer TensorFlow is opaque, and named like "unknown(57)"."""
    return DTYPES.get(code) or DType(f"unknown({code})", Kind.OPAQUE)


def dtype_name(code: int) -> str:
    return describe_dtype(code).name
