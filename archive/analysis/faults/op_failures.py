"""Says why an op gave inf or NaN from finite inputs, and what usually mends that."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Failure(NamedTuple):
    # It follows "gave NaN".
    cause: str
    advice: str


_EMPTY = Failure(
    ", as it took the mean of an empty tensor",
    "Divide a sum by the global batch size or by a count of at least 1,"
    " or batch with drop_remainder=True.",
)
_LOG_OF_ZERO = Failure(
    ", as it took the logarithm of 0",
    "Keep its input above 0: clip it, or use log1p. In a loss, work from logits.",
)
_NEGATIVE = Failure(", as its input was negative", "Clip its input, so that it stays above 0.")
_ROOT_OF_ZERO = Failure(
    ", as a square root has no gradient at 0", "Add a small epsilon under the root, such as 1e-7."
)
_BY_ZERO = Failure(
    ", as it divided by 0", "Add a small epsilon to the divisor, or use divide_no_nan."
)
_HALF_OVERFLOW = Failure(
    ", as float16 ends at 65,504",
    'Look for outliers in this batch. Give the layer dtype="float32", or use mixed_bfloat16.',
)
_EXP_OVERFLOW = Failure(
    ", as it overflowed", "Clip its input, or use a stable form such as softplus or logsumexp."
)
_OVERFLOW = Failure(
    ", as it overflowed",
    "If the loss had been growing, lower the learning rate. Otherwise look for outliers in the data.",
)
_OTHER = Failure("", "Check its inputs in this step, and clip them to where the op is defined.")

_LOGARITHMS = {"Log", "Log1p"}
_DIVISIONS = {"RealDiv", "Div", "Reciprocal", "Inv", "Rsqrt"}
_ARITHMETIC = {
    *("Mul", "Square", "SquaredDifference", "MatMul", "BatchMatMulV2", "Einsum", "Conv2D"),
    *("Add", "AddV2", "AddN", "Sub", "BiasAdd", "Sum", "Prod", "Cast"),
}


def op_failure(
    op_type: str | None, kinds: Sequence[str], dtype: str | None, inputs: Sequence[Any]
) -> Failure:
    """`inputs` are rows of origin_tensors. Only what they or the op's type prove is said."""
    if op_type == "Mean" and any(each.element_count == 0 for each in inputs):
        return _EMPTY
    if op_type in _LOGARITHMS and "-inf" in kinds:
        return _LOG_OF_ZERO
    if op_type in {*_LOGARITHMS, "Sqrt", "Rsqrt"} and "NaN" in kinds:
        return _NEGATIVE
    if op_type in ("SqrtGrad", "RsqrtGrad") and inputs and inputs[0].zero_count:
        return _ROOT_OF_ZERO
    if op_type in _DIVISIONS and inputs and inputs[-1].zero_count:
        return _BY_ZERO
    if op_type in {*_ARITHMETIC, "Exp", "Expm1"} and dtype == "float16":
        return _HALF_OVERFLOW
    if op_type in ("Exp", "Expm1"):
        return _EXP_OVERFLOW
    return _OVERFLOW if op_type in _ARITHMETIC else _OTHER
