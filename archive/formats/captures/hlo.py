"""Says which of the user's ops, and which line, an instruction of an XLA program came from."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from archive.formats.errors import FormatError, LimitError
from archive.formats.limits import MAX_HLO_BYTES, MAX_HLO_FRAMES, MAX_HLO_INSTRUCTIONS, check_size
from archive.formats.protobuf import unframed
from archive.formats.protobuf.messages import HloProto
from archive.formats.source_paths import user_paths
from archive.formats.text import storable

_PROGRAM_NAME = re.compile(r"(.*)\((\d{1,20})\)", re.DOTALL)
_NOT_IN_KERNEL_NAMES = re.compile(rb"\W")


class SourceLine(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Instruction:
    """An instruction. Those that XLA added itself have no op's name."""

    name: str
    opcode: str
    op_name: str
    op_type: str
    source: SourceLine | None


class Program:
    """One compiled module. Raises FormatError if it is damaged or past a limit."""

    def __init__(self, serialised: bytes) -> None:
        check_size("an XLA program", len(serialised), MAX_HLO_BYTES)
        with unframed.within_resources():
            module = unframed.parse_binary(HloProto, serialised).hlo_module
        if sum(len(each.instructions) for each in module.computations) > MAX_HLO_INSTRUCTIONS:
            raise LimitError(f"an XLA program has over {MAX_HLO_INSTRUCTIONS:,} instructions")
        self._stacks = module.stack_frame_index
        self._instructions = {
            _as_kernel(instruction.name): instruction
            for computation in module.computations
            for instruction in computation.instructions
        }

    def __iter__(self) -> Iterator[Instruction]:
        return map(self._describe, self._instructions.values())

    def find(self, name: str) -> Instruction | None:
        """Finds `fusion.3` by that name, or by that of its kernel, `fusion_3`."""
        found = self._instructions.get(_as_kernel(name.encode()))
        return None if found is None else self._describe(found)

    @cached_property
    def ops_with_kernels(self) -> set[str]:
        return {
            storable(instruction.metadata.op_name)
            for instruction in self._instructions.values()
            if instruction.opcode in (b"fusion", b"custom-call")
        }

    def _describe(self, instruction: Any) -> Instruction:
        metadata = instruction.metadata
        texts = (instruction.name, instruction.opcode, metadata.op_name, metadata.op_type)
        name, opcode, op_name, op_type = map(storable, texts)
        lines = (SourceLine(storable(file), line) for file, line in self._frames(metadata))
        source = next((at for at in lines if at.line > 0 and at.file in self._user_files), None)
        return Instruction(name, opcode, op_name, op_type, source)

    def _frames(self, metadata: Any) -> Iterator[tuple[bytes, int]]:
        """Yields files and lines from the innermost outwards. Damage can make a stack a circle."""
        yield metadata.source_file, metadata.source_line
        frame_id = metadata.stack_frame_id
        for _ in range(MAX_HLO_FRAMES):
            if (frame := _numbered(self._stacks.stack_frames, frame_id)) is None:
                return
            if (place := _numbered(self._stacks.file_locations, frame.file_location_id)) is None:
                return
            yield _numbered(self._stacks.file_names, place.file_name_id) or b"", place.line
            frame_id = frame.parent_frame_id

    @cached_property
    def _user_files(self) -> set[str]:
        named = {each.metadata.source_file for each in self._instructions.values()}
        return user_paths({storable(file) for file in (*named, *self._stacks.file_names) if file})


class Programs:
    """A capture's modules, under names such as `jit_step(18)`. Each is parsed when first used."""

    def __init__(self, serialised: Mapping[str, bytes]) -> None:
        self._serialised = serialised
        self._parsed: dict[str, Program | None] = {}
        self._names: dict[tuple[object, object], list[str]] = {}
        for name in serialised:
            match = _PROGRAM_NAME.fullmatch(name)
            module, number = (match[1], int(match[2])) if match else (name, None)
            for key in {(module, number), (module, None), (None, number)} - {(None, None)}:
                self._names.setdefault(key, []).append(name)

    def find(self, module: object, program_id: object) -> Program | None:
        """Finds a program by what an event says of it. None unless just one fits, and is whole."""
        number = program_id % (1 << 64) if isinstance(program_id, int) else None
        names = self._names.get((module, number)) or self._names.get((module, None), [])
        if len(names) != 1:
            return None
        if names[0] not in self._parsed:
            try:
                self._parsed[names[0]] = Program(self._serialised[names[0]])
            except FormatError:
                self._parsed[names[0]] = None
        return self._parsed[names[0]]


def _as_kernel(name: bytes) -> bytes:
    return _NOT_IN_KERNEL_NAMES.sub(b"_", name)


def _numbered(items: Any, number: int) -> Any:
    return items[number - 1] if 0 < number <= len(items) else None
