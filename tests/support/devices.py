"""Builds the parts of a capture that come from accelerators, XLA and allocators."""

from itertools import count

from archive.formats.protobuf.messages import HloProto
from tests.support.profiles import capture, marker

_days = count()


def instruction(name, op_name="", op_type="", **metadata):
    texts = {"op_name": op_name.encode(), "op_type": op_type.encode()}
    opcode = b"fusion" if "fusion" in name else name.partition(".")[0].encode()
    return {"name": name.encode(), "opcode": opcode, "metadata": texts | metadata}


def program(*instructions, stack=()):
    """`stack` is files and lines from the outermost in. A frame's id is its depth, from 1."""
    depths = range(1, len(stack) + 1)
    frames = {
        "file_names": [file.encode() for file, _ in stack],
        "file_locations": [{"file_name_id": n, "line": stack[n - 1][1]} for n in depths],
        "stack_frames": [{"file_location_id": n, "parent_frame_id": n - 1} for n in depths],
    }
    module = {"computations": [{"instructions": instructions}], "stack_frame_index": frames}
    return HloProto(hlo_module=module).SerializeToString()


def with_programs(space, programs):
    """Takes serialised programs by name, such as `jit_step(7)`."""
    plane = space.planes.add(name=b"/host:metadata")
    plane.stat_metadata[1].name = b"Hlo Proto"
    for key, (name, serialised) in enumerate(programs.items()):
        plane.event_metadata[key].name = name.encode()
        plane.event_metadata[key].stats.add(metadata_id=1, bytes_value=serialised)
    return space


def compiled(hlo_op, **stats):
    """The stats of an event of the program `jit_step(7)`."""
    return {"hlo_op": hlo_op, "hlo_module": "jit_step", "program_id": 7, **stats}


class Allocator:
    """Makes the events of an allocator that holds `level` bytes when the capture begins."""

    def __init__(self, name="GPU_0_bfc", level=0):
        self.name, self.level, self._sizes = name, level, {}

    def allocate(self, at, address, size, op=None):
        self._sizes[address] = size
        self.level += size
        stats = {"requested_bytes": size, **({"tf_op": op} if op else {})}
        return ("MemoryAllocation", at, 0, self._stats(address, size) | stats)

    def free(self, at, address, size=None):
        size = size or self._sizes.pop(address)
        self.level -= size
        return ("MemoryDeallocation", at, 0, self._stats(address, size))

    def _stats(self, address, size):
        return {
            "allocator_name": self.name,
            "bytes_allocated": self.level,
            "bytes_available": 10**9 - self.level,
            "peak_bytes_in_use": 10**9,
            "addr": address,
            "allocation_bytes": size,
        }


def allocating_steps(sizes, *, weights=10**6, leak=0):
    """A capture in each of whose steps `wide/MatMul` allocates a size, and frees all but `leak`."""
    allocator, events = Allocator("mklcpu", level=weights), []
    for step, size in enumerate(sizes):
        start = 100 * step
        events += [marker(step, start, 90), ("wide/MatMul:MatMul", start + 10, 50)]
        events.append(allocator.allocate(start + 20, 1, size, "wide/MatMul"))
        if leak:
            events.append(allocator.allocate(start + 30, 2 + step, leak, "wide/MatMul"))
        events.append(allocator.free(start + 70, 1))
    return capture({"/host:CPU": {"python": events}})


def add_capture(runs, space):
    """Archives a capture as a run later than the last, and gives its name."""
    day = next(_days)
    for plane in space.planes:
        for line in plane.lines:
            line.timestamp_ns += day * 86_400 * 10**9
    folder = runs.folder / f"capture{day}"
    folder.mkdir()
    (folder / "host.xplane.pb").write_bytes(space.SerializeToString())
    runs.archive.ingest(folder, tags={"series": "captures"})
    return folder.name
