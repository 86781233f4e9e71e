"""What can be read from the names, labels and inputs of graph nodes and timing rows."""

import re
from typing import NamedTuple

SEND_TYPES = frozenset({"_Send", "_HostSend"})
RECEIVE_TYPES = frozenset({"_Recv", "_HostRecv"})
_RUNTIME_TYPES = SEND_TYPES | RECEIVE_TYPES | {"_Arg", "_Retval", "_DeviceArg", "_DeviceRetval"}

_RUNTIME_NAME = re.compile(r"^_|/_\d+$|^edge_\d+_|^RecvTensor$")
_LABEL = re.compile(r"(?:\[[^\]]*\] ?)*\S+ = ([^\s(]+)\((.*)", re.DOTALL)
_INPUT = re.compile(r"([^:]*)(?::(\w+))??(?::(\d{1,9}))?")
_ANNOTATION = re.compile(r"#[^#]*#")
_NAME_AND_TYPE = re.compile(r"([^\s:]+):(?:([\w>]+)(?:$|[:@ ])|:((?i:memcpy)\w*)$)")
_COPY = re.compile(r"(?:^|:)memcpy(?:[hdpa](?:to|2)[hdpa]|other|peer)?(?:$| )", re.IGNORECASE)


class Input(NamedTuple):
    name: str
    # Inside a function, an output is named by its argument and a position in that.
    output: str | None
    slot: int | None
    is_control: bool


def parse_input(text: str) -> Input:
    """Parses `node`, `node:1`, `^node`, or in a function `node:output:0`."""
    if text.startswith("^"):
        return Input(text[1:], None, None, True)
    match = _INPUT.fullmatch(text)
    if match is None:
        return Input(text, None, None, False)
    return Input(match[1], match[2], int(match[3] or 0), False)


def label_op_type(label: str) -> str | None:
    """Takes the op's type from `[allocator 1MB 1MB] name = Op(input, ^control)`."""
    match = _LABEL.match(label)
    return match[1] if match else None


def label_inputs(label: str) -> list[Input]:
    match = _LABEL.match(label)
    # The label of a transfer holds its rendezvous key instead.
    if match is None or match[1] in SEND_TYPES | RECEIVE_TYPES:
        return []
    return [parse_input(text) for text in match[2].removesuffix(")").split(", ") if text]


def launching_op(row_name: str) -> tuple[str, str | None]:
    """Finds the op behind a GPU row, whose name begins `name:Op` or else is its kernel's."""
    plain = _ANNOTATION.sub("", row_name)
    match = _NAME_AND_TYPE.match(plain)
    return (match[1], match[2] or match[3]) if match else (plain, None)


def describes_copy(text: str) -> bool:
    """Whether a GPU row's name or label is that of a copy, and not of an op that is so named."""
    return _COPY.search(text) is not None


def is_runtime_node(name: str, op_type: str | None) -> bool:
    return op_type in _RUNTIME_TYPES or _RUNTIME_NAME.search(name) is not None
