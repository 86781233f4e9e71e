"""Tells whether a step trained, validated or predicted."""

import re
from enum import IntFlag, StrEnum, auto


class Phase(StrEnum):
    TRAIN = auto()
    VALIDATION = auto()
    PREDICT = auto()


class Sign(IntFlag):
    """What a step's ops show of its purpose."""

    NONE = 0
    NAMED_OPS = auto()
    LOSS = auto()
    GRADIENT = auto()


# The first that matches counts. Keras's callback marks training batches as "Profiled batch".
_NAMES = {
    Phase.VALIDATION: re.compile(r"(?<![a-z])(?:test|val(?![a-z])|valid|eval)", re.IGNORECASE),
    Phase.PREDICT: re.compile(r"(?<![a-z])(?:predict|infer|serv)", re.IGNORECASE),
    Phase.TRAIN: re.compile(r"(?<![a-z])train|^Profiled batch$", re.IGNORECASE),
}
# Keras 3 gives its functions the same names in every phase.
_KERAS_FUNCTION = re.compile(r"(?:one|multi)_step_on_(?:data|iterator)")
_GRADIENT_NAME = re.compile(r"(?:^|/)(?:gradient_tape|gradients(?:_\d+)?)/|transpose\(jvp\(")
_GRADIENT_TYPE = re.compile(r"Grad(?:V\d)?$|Backprop|^(?:Resource)?(?:Sparse)?Apply[A-Z]")
_LOSS_NAME = re.compile(r"(?:^|/)compile_loss/")


def sign_of(op_name: str, op_type: str | None) -> Sign:
    if _GRADIENT_NAME.search(op_name) or _GRADIENT_TYPE.search(op_type or ""):
        return Sign.GRADIENT
    if _LOSS_NAME.search(op_name):
        return Sign.LOSS
    return Sign.NAMED_OPS if "/" in op_name else Sign.NONE


def phase_of(name: str, signs: Sign) -> Phase | None:
    """Goes by the name of the step's marker or function, and else by its ops."""
    for phase, pattern in _NAMES.items():
        if pattern.search(name):
            return phase
    if Sign.GRADIENT in signs:
        return Phase.TRAIN
    if signs and _KERAS_FUNCTION.match(name):
        return Phase.VALIDATION if Sign.LOSS in signs else Phase.PREDICT
    return None
