"""Names the user's op behind a kernel or an XLA instruction, from the stats of its event."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from archive.formats.captures.hlo import Instruction, Programs, SourceLine
from archive.formats.captures.ops import function_name, op_of
from archive.formats.source_paths import user_paths

# What an event may say of its op. The levels are the parts of `annotation`, outermost first.
_LEVELS = tuple(f"level {depth}" for depth in range(4))
OP_STATS = ("hlo_op", "hlo_module", "program_id", "name", "tf_op", "annotation", *_LEVELS)

# The ops that start a compiled program, and wait for it.
LAUNCHING_TYPES = frozenset(
    {"XlaLaunch", "XlaLaunchV2", "_XlaRun", "PartitionedCall", "StatefulPartitionedCall"}
)

_ARGUMENTS = re.compile(r"#[^#]*#")
_NAME_AND_TYPE = re.compile(r"([^\s:]+):([A-Z_][\w>]*)")
_UNNAMED = frozenset({"", "XlaModule", "Thunk", "(null)", "dummy", "unknown"})
_PRIMITIVE_PARAMETERS = re.compile(r"/\w+(?=\[)")
_COUNTER = re.compile(r"[._]\d+$")
_SOURCE = re.compile(r"(.+):([1-9]\d{0,8})")
_KERNEL_NAME = re.compile(r"(?:void )?((?:\(anonymous namespace\)|[^<(])+)")
_LONGEST_KERNEL_AS_OP = 100

Stats = Mapping[str, object]


class UserOp(NamedTuple):
    name: str
    type: str | None
    source: SourceLine | None = None


def annotated_op(stats: Stats) -> UserOp | None:
    """Finds the innermost `name:Type` that TensorFlow noted, or else a name alone."""
    noted = "::".join(_text(stats, stat) for stat in (*_LEVELS, "annotation", "tf_op"))
    parts = [part.strip(":") for part in reversed(_ARGUMENTS.sub("", noted).split("::"))]
    if match := next(filter(None, map(_NAME_AND_TYPE.fullmatch, parts)), None):
        return UserOp(*op_of(match[1], match[2]))
    name = next((part for part in parts if part not in _UNNAMED), None)
    return UserOp(function_name(name) or name, None) if name else None


def compiled_op(kernel: str, stats: Stats, programs: Programs) -> UserOp:
    """Finds the op of an XLA instruction. One that XLA added stands for itself."""
    hlo_op = _text(stats, "hlo_op") or kernel
    program = programs.find(_text(stats, "hlo_module") or None, stats.get("program_id"))
    # The kernels of a command buffer share its `hlo_op`, but each is named after its instruction.
    is_buffered = hlo_op.startswith("command_buffer")
    name = kernel.removesuffix(".kd") if is_buffered else hlo_op
    found = program.find(name) if program else None
    if found is None and is_buffered:
        return unattributed(kernel)
    found = found or Instruction(name, _COUNTER.sub("", name), "", "", _noted_source(stats))
    op_name, op_type = found.op_name, found.op_type
    # What XLA adds beside an op's own kernel counts apart from it, as it does in XProf.
    if not op_name and not (program and _text(stats, "name") in program.ops_with_kernels):
        op_name = _text(stats, "name")
    if not op_name:
        op_name, _, op_type = _text(stats, "tf_op").rpartition(":")
        if op_name in _UNNAMED or op_of(op_name, op_type)[1] in LAUNCHING_TYPES:
            return UserOp(found.name, found.opcode or None, found.source)
    op_name = _lasting_name(op_name)
    return UserOp(op_name, op_type or _COUNTER.sub("", op_name.rpartition("/")[2]), found.source)


def unattributed(kernel: str) -> UserOp:
    """A kernel of no known op is its own, without the arguments that can fill a screen."""
    match = _KERNEL_NAME.match(kernel)
    return UserOp((match[1] if match else kernel)[:_LONGEST_KERNEL_AS_OP], None)


def allocating_op(tf_op: object) -> str | None:
    """Names the op of an allocation, whose stat has no type."""
    name = tf_op if isinstance(tf_op, str) else ""
    return None if name in _UNNAMED else function_name(name) or name


def _lasting_name(op_name: str) -> str:
    """Drops the parameters that older JAX appends, which hold shapes, and ops merged in after."""
    if op_name.endswith("]") and (primitive := _PRIMITIVE_PARAMETERS.search(op_name)):
        op_name = op_name[: primitive.end()]
    return op_name.partition(";")[0] or op_name


def _noted_source(stats: Stats) -> SourceLine | None:
    match = _SOURCE.fullmatch(_text(stats, "source"))
    return SourceLine(match[1], int(match[2])) if match and user_paths([match[1]]) else None


def _text(stats: Stats, stat: str) -> str:
    value = stats.get(stat)
    return value if isinstance(value, str) else ""
