"""The findings of inf or NaN that came with the data."""

import re

from archive.analysis.faults.diagnosis import Cause
from archive.analysis.faults.finding import Code, Finding, Kind, Moment, at
from archive.analysis.faults.layers import Layers
from archive.analysis.faults.origins import op_types
from archive.analysis.faults.stored import Fault

_MADE_UP_NAME = re.compile(r"(keras_tensor|input_layer|input|args|data)(_\d+)*(CLONE)?")
_BAD_LABEL = re.compile(r"Received a label value of .*?\)")
_DATA = {"train": " in the training data", "validation": " in the validation data"}


def bad_input(fault: Fault, layers: Layers) -> Finding | None:
    if any(frame.function == "adapt" for frame in layers.frames(fault.origin.op_id)):
        return _adapted(fault, layers)
    if fault.argument or fault.origin.cause in (Cause.ARGUMENT, Cause.DATA):
        return _bad_label(fault) or _in_batch(fault, layers)
    return _bad_label(fault)


def input_in_words(name: str | None, kind: str | None) -> str:
    if kind == "target":
        return "the target y"
    if kind == "sample_weight":
        return "the sample weight"
    if name is None:
        return "a batch"
    return "the model's input" if _MADE_UP_NAME.fullmatch(name) else f"the input {name}"


def _in_batch(fault: Fault, layers: Layers) -> Finding:
    argument, evidence = fault.argument, []
    advice = "Find the rows with np.isfinite, and drop them or fill them in."
    name = argument.name if argument else _placeholder(fault)
    subject = input_in_words(name, argument and argument.kind)
    summary = f"{subject[0].upper()}{subject[1:]} holds {fault.values}"
    summary += _DATA.get(fault.origin.phase, "")
    if not argument and fault.origin.cause == Cause.ARGUMENT:
        summary = f"{fault.values} came in with an argument, most likely the batch"
        if other := _other_explanation(fault):
            op = fault.origin.op_type
            summary = (
                f"{op} gave {fault.values} from an argument that was not recorded:"
                f" either it was not finite, or {other}"
            )
            advice = "Check that argument with np.isfinite, and look at its range."
    for own in (each for each in fault.tensors() if not each.position and not each.steps_before):
        if argument and own.element_count and own.nan_count is not None:
            bad = own.nan_count + own.pos_inf_count + own.neg_inf_count
            evidence.append(f"It is in {bad:,} of the {own.element_count:,} values of that batch.")
    layer, built_at = _first_layer(fault, layers)
    if layer:
        evidence.append(f"It enters the model at the layer {layer}.")
    return Finding(
        kind=Kind.BAD_INPUT,
        summary=f"{summary}.",
        layer=layer,
        input_name=name,
        evidence=[*evidence, *fault.harm()],
        advice=advice,
        **at(fault.moment, built_at if built_at.file else fault.code()),
    )


def _other_explanation(fault: Fault) -> str | None:
    """How the op could have made these values from a finite argument."""
    op, kinds = fault.origin.op_type, fault.origin.kinds
    is_safe_division = op in op_types.DIVISIONS and any(
        divisor.is_nonfinite is not None for divisor in fault.inputs()[1:]
    )
    if op in op_types.SINGULAR - {"Exp", "Expm1"} and not is_safe_division:
        return f"{op} is not defined for it"
    if kinds and "NaN" not in kinds and not op_types.only_moves(op):
        return "the result was too large"
    return None


def _adapted(fault: Fault, layers: Layers) -> Finding:
    layer = _first_layer(fault, layers)[0]
    return Finding(
        kind=Kind.BAD_INPUT,
        summary=f"The data given to adapt held inf or NaN, so the statistics of"
        f" {layer or 'the layer'} hold {fault.values}.",
        layer=layer,
        evidence=["It spoils every batch that passes through the layer, however clean."],
        advice="Drop or fill in the missing values before adapt.",
        **at(Moment(), fault.code()),
    )


def _bad_label(fault: Fault) -> Finding | None:
    """On a CPU a label out of range raises, and so does its replay. Under XLA it gives NaN."""
    origin, observed = fault.origin, fault.observation
    said = [each.reason for each in fault.training.graphs] if fault.training else []
    said += [observed.difference] if observed else []
    message = _BAD_LABEL.search(" ".join(filter(None, said)))
    is_from_loss = (origin.op_type, origin.cause) == (
        "SparseSoftmaxCrossEntropyWithLogits",
        "computed",
    )
    if not message and not (is_from_loss and origin.kinds == ["NaN"]):
        return None
    return Finding(
        kind=Kind.BAD_INPUT,
        summary="A label lies outside the range of the classes, which makes the loss NaN.",
        input_name="y",
        evidence=[f"{message[0]}."] if message else [],
        advice="Number the classes from 0, and give the last layer a unit for each.",
        **at(fault.moment, fault.code()),
    )


def _first_layer(fault: Fault, layers: Layers) -> tuple[str | None, Code]:
    """The first layer that the value enters."""
    # An input may do its harm through that layer's gradient. A target enters no layer.
    is_input = fault.argument and fault.argument.kind == "input"
    hops = (hop for hop in fault.hops if is_input or "gradient" not in hop.op_name)
    found = (layers.of(hop.op_id, hop.op_name) for hop in hops)
    return next((each for each in found if each[0]), (None, Code()))


def _placeholder(fault: Fault) -> str | None:
    """The name of the only unrecorded argument that the op takes, if the user gave it."""
    names = [each.name.partition(":")[0] for each in fault.inputs() if each.is_nonfinite is None]
    if fault.origin.op_type == "Placeholder":
        names = [fault.origin.op_name]
    is_named = len(names) == 1 and names[0].isidentifier() and not _MADE_UP_NAME.fullmatch(names[0])
    return names[0] if is_named else None
