"""The findings of an op that gave inf or NaN from finite inputs, and what usually mends that."""

import re
from typing import NamedTuple

from archive.analysis.faults.bad_data import input_in_words
from archive.analysis.faults.diagnosis import Cause
from archive.analysis.faults.finding import Finding, Kind, at
from archive.analysis.faults.stored import Fault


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
    "If the loss had been growing, lower the learning rate. If not, look for outliers.",
)
_OTHER = Failure("", "Check its inputs in this step, and clip them to where the op is defined.")

_LOGARITHMS = {"Log", "Log1p"}
_DIVISIONS = {"RealDiv", "Div", "Reciprocal", "Inv", "Rsqrt"}
_ARITHMETIC = {
    *("Mul", "Square", "SquaredDifference", "MatMul", "BatchMatMulV2", "Einsum", "Conv2D"),
    *("Add", "AddV2", "AddN", "Sub", "BiasAdd", "Sum", "Prod", "Cast"),
}

_UNREPEATED = """
    SELECT step FROM observed_steps
    WHERE run_id = %(run)s AND step = %(step)s AND difference IS NOT NULL
"""


def bad_op(fault: Fault) -> Finding:
    origin, values = fault.origin, fault.values
    op = re.sub(r"^__inference_(.*)_\d+$", r"the function \1", origin.op_type or origin.op_name)
    if origin.forward_type:
        op = f"the gradient of {origin.forward_type}"
    elif "gradient_tape/" in origin.op_name:
        op = f"a gradient's {op}"
    where = ""
    if origin.layer:
        where = f" in the layer {origin.layer}"
    elif "compile_loss/" in origin.op_name:
        where = " in the loss"
    elif (origin.graph or "").startswith("Dataset_"):
        where = " in the input pipeline"

    if origin.cause == Cause.CONSTANT:
        summary = f"A constant{where} holds {values}, which does harm."
        advice = "If it is a mask, use a large finite number such as -1e9, and mask no row whole."
    elif origin.cause == Cause.VARIABLE and fault.rows(_UNREPEATED, step=origin.step):
        summary = f"A step left {values} in a variable. No replay shows which op made it."
        advice = (
            "Under XLA, a gradient can let through NaN that is otherwise masked: look at the ops"
            " listed as harmless, or try jit_compile=False. Else record with --mode full_health."
        )
    elif origin.cause == Cause.VARIABLE:
        summary, advice = _bad_variable(fault, where)
    elif not origin.is_certain:
        summary = f"{values} is first seen in {op}{where}, but may have begun earlier."
        advice = None
    else:
        cause, advice = _failure(fault)
        summary = f"{op[0].upper()}{op[1:]}{where} gave {values}{cause}."
    return Finding(
        kind=Kind.BAD_OP,
        summary=summary,
        layer=origin.layer,
        evidence=list(fault.harm()),
        advice=advice,
        **at(fault.moment, fault.code()),
    )


def _bad_variable(fault: Fault, where: str) -> tuple[str, str]:
    """The summary and advice for a variable that no recorded op has spoilt."""
    summary = f"A variable{where} holds {fault.values}"
    own = (each for each in fault.tensors() if not each.position)
    finite = [each.step for each in own if each.is_nonfinite is False]
    if not finite:
        return f"{summary}.", "Check what set it: its initial value, a checkpoint, or set_weights."
    # Only a recording by replay checks what a step leaves in the variables.
    update = (
        ""
        if fault.observation and fault.observation.readings
        else "the optimiser's update, and at "
    )
    return (
        f"{summary}, though it was finite in step {finite[-1]:,}.",
        f"Look at {update}what sets it between steps: a callback, assign, or load_weights.",
    )


def masked_too_late(fault: Fault) -> Finding:
    argument, values = fault.argument, fault.values
    source = fault.origin.op_type if fault.origin.is_certain else "the data"
    if argument:
        source = input_in_words(argument.name, argument.kind)
    return Finding(
        kind=Kind.BAD_OP,
        summary=f"A where masks {values} too late: its result is finite, but the gradient is NaN.",
        layer=fault.origin.layer,
        input_name=argument and argument.name,
        evidence=[
            f"The {values} comes from {source}.",
            "The gradient also runs through the branch that is left out, and 0 times NaN is NaN.",
        ],
        advice="Mask before you compute too: give those elements a safe value with a second where.",
        **at(fault.moment, fault.code_of(fault.origin.masked_by_op_id)),
    )


def is_overflow(fault: Fault) -> bool:
    """Whether plain arithmetic gave it, which only values far beyond the usual can make it do."""
    return _failure(fault) is _OVERFLOW


def _failure(fault: Fault) -> Failure:
    """Says only what the op's type or its inputs prove."""
    op_type, kinds, dtype = fault.origin.op_type, fault.origin.kinds or (), fault.origin.dtype
    inputs = fault.inputs()
    if op_type == "Mean" and any(each.element_count == 0 for each in inputs):
        return _EMPTY
    if op_type in _LOGARITHMS and "-inf" in kinds:
        return _LOG_OF_ZERO
    if op_type in {*_LOGARITHMS, "Sqrt", "Rsqrt", "Pow"} and "NaN" in kinds:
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
