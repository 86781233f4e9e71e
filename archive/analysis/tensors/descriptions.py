"""Describes a row of `tensor_health` for a reader: its name, type, health and value."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

Tensor = Mapping[str, Any]

# Sorts tensors, the worst first. A cell of the heat map, and a link to a step, stand for the first.
SEVERITY = """CASE WHEN nan_count > 0 THEN 0 WHEN pos_inf_count > 0 AND neg_inf_count > 0 THEN 1
    WHEN is_nonfinite THEN 2 WHEN is_nonfinite IS NULL THEN 3 ELSE 4 END"""


class State(StrEnum):
    """What is known of an output in one step. Only FINITE means clean."""

    NAN = "nan"
    NEG_INF = "neg_inf"
    POS_INF = "pos_inf"
    BOTH_INF = "both_inf"
    NONFINITE = "nonfinite"  # The mode does not say which.
    FINITE = "finite"
    UNCHECKED = "unchecked"
    ABSENT = "absent"
    UNREAD = "unread"


MEANINGS = {
    State.NAN: "NaN",
    State.NEG_INF: "-inf",
    State.POS_INF: "+inf",
    State.BOTH_INF: "both infinities",
    State.NONFINITE: "inf or NaN",
    State.FINITE: "finite",
    State.UNCHECKED: "recorded, not checked",
    State.ABSENT: "not recorded",
    State.UNREAD: "not read for this map: open the cell",
}


def state_of(tensor: Tensor) -> State:
    if tensor["is_nonfinite"] is None:
        return State.UNCHECKED
    if not tensor["is_nonfinite"]:
        return State.FINITE
    if tensor["nan_count"]:
        return State.NAN
    if tensor["pos_inf_count"]:
        return State.BOTH_INF if tensor["neg_inf_count"] else State.POS_INF
    return State.NEG_INF if tensor["neg_inf_count"] else State.NONFINITE


def tensor_name(tensor: Tensor) -> str:
    """Gives `Log:0`, or `Split:?1` for the second recorded output where its slot is unknown."""
    slot, position = tensor["output_slot"], tensor["output_position"]
    return f"{tensor['op_name']}:{f'?{position}' if slot is None else slot}"


def tensor_type(tensor: Tensor) -> str | None:
    """Gives `float32[4,3]`, or `float32 x12` where only the number of elements was recorded."""
    dtype, shape, count = tensor["dtype"], tensor["shape"], tensor["element_count"]
    if shape is None and tensor["rank"] == 0:
        shape = []
    if shape is not None:
        return f"{dtype or ''}[{','.join('?' if size < 0 else str(size) for size in shape)}]"
    return dtype if count is None else f"{dtype or ''} x{count}".lstrip()


def brief_health(tensor: Tensor) -> str:
    """Gives `1 NaN, 2 -inf`, `finite` or `unknown`, for a column of a table."""
    if tensor["is_nonfinite"] is None:
        return "unknown"
    counts = _counts(tensor, State.NAN, State.POS_INF, State.NEG_INF)
    return ", ".join(f"{n} {name}" for name, n in counts.items()) or MEANINGS[state_of(tensor)]


def full_health(tensor: Tensor) -> str:
    """Gives `NaN in 1, -inf in 2 of 12`, or `finite, zero in 1 of 12`."""
    state = state_of(tensor)
    counts = _counts(tensor, State.NAN, State.NEG_INF, State.POS_INF)
    if state is State.FINITE and tensor["zero_count"]:
        counts = {"finite, zero": tensor["zero_count"]}
    if not counts:
        return MEANINGS[state]
    total = "" if tensor["element_count"] is None else f" of {tensor['element_count']:,}"
    return ", ".join(f"{name} in {n:,}" for name, n in counts.items()) + total


def _counts(tensor: Tensor, *states: State) -> dict[str, int]:
    return {MEANINGS[state]: n for state in states if (n := tensor[f"{state}_count"])}


def why_no_value(tensor: Tensor) -> str | None:
    """Says why the archive lacks the tensor's value; None if it has it."""
    if tensor["is_value_kept"]:
        return None
    if tensor["is_value_kept"] is not None:
        return (
            f"it was left out at ingest, since its {tensor['value_bytes']:,} bytes are over"
            " --max-value-size; its statistics were kept"
        )
    if tensor["mode"] == "FULL_TENSOR":
        return "the dump holds no readable value for it"
    return f"{tensor['mode']} records none; dump with tensor_debug_mode='FULL_TENSOR'"
