"""Writes debugger dumps the way that TensorFlow does, for cases that no sample shows.

dump = Dump(tmp_path / "run")
graph = dump.graph("train_step")
dump.op(graph, "x", "Placeholder")
dump.op(graph, "Log", "Log", inputs=["x:0"], code="y = tf.math.log(x)")
for step in range(3):
    dump.trace(graph, "Log", neg_inf=step == 2)
    dump.call(graph)
dump.write()
"""

import struct
import uuid
from itertools import count
from pathlib import Path

from archive.formats.dumps.summaries import Mode
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.tfrecord.checksums import masked_crc
from archive.formats.tfrecord.framing import read_records

SUFFIXES = (
    *("metadata", "source_files", "stack_frames"),
    *("graphs", "execution", "graph_execution_traces"),
)
CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


def framed(payload):
    length = struct.pack("<Q", len(payload))
    checksums = struct.pack("<I", masked_crc(length)), struct.pack("<I", masked_crc(payload))
    return length + checksums[0] + payload + checksums[1]


def payloads_of(path):
    """Of a file that is known to be intact."""
    with path.open("rb") as stream:
        pieces = read_records(stream, 0, path.stat().st_size)
        return [payload for piece in pieces for payload in piece.payloads]


def record_offsets(data):
    """The start of each record of an undamaged file, and then its end."""
    offsets = [0]
    while offsets[-1] < len(data):
        offsets.append(offsets[-1] + 16 + struct.unpack_from("<Q", data, offsets[-1])[0])
    return offsets


def dump_file(folder, suffix):
    [path] = Path(folder).glob(f"tfdbg_events.*.{suffix}")
    return path


def vector(numbers):
    """A float64 TensorProto, as keyword arguments."""
    return {
        "dtype": 2,
        "tensor_shape": {"dim": [{"size": len(numbers)}]},
        "tensor_content": struct.pack(f"<{len(numbers)}d", *numbers),
    }


def health(size=4, nan=0, pos_inf=0, neg_inf=0, zero=0, negative=0, dtype=1, tensor_id=-1):
    """A FULL_HEALTH summary."""
    counts = [neg_inf, pos_inf, nan, negative, zero]
    return vector([tensor_id, -1, dtype, 1, size, *counts, size - sum(counts)])


def _bytes(text):
    return text.encode() if isinstance(text, str) else text


class Dump:
    def __init__(
        self, folder, *, started=1_700_000_000, host="host", run_id=None, script="/src/train.py"
    ):
        self.folder = Path(folder)
        self.prefix = f"tfdbg_events.{started}.{host}"
        self.records = {suffix: [] for suffix in SUFFIXES}
        self.now = float(started)
        self._script = script
        self._frames = {}
        self._graph_names = {}
        self._tensor_ids = count()
        metadata = {
            "tensorflow_version": b"2.22.0",
            "file_version": b"debug.Event:1",
            "tfdbg_run_id": _bytes(uuid.uuid4().hex[:8] if run_id is None else run_id),
        }
        self.add("metadata", wall_time=self.now, debug_metadata=metadata)
        self.add("graphs", debugged_device={"device_name": CPU.encode(), "device_id": 1})
        self.root = self.graph("", outer="")

    def add(self, suffix, **fields):
        """Any DebugEvent. Each is a little later than the one before."""
        self.now += 1e-4
        event = DebugEvent(**{"wall_time": self.now, **fields})
        self.records[suffix].append(event.SerializeToString())

    def graph(self, name, outer=None):
        graph_id = str(uuid.uuid4()).encode()
        self._graph_names[graph_id] = name
        fields = {"graph_id": graph_id, "graph_name": _bytes(name)}
        fields["outer_context_id"] = _bytes(self.root if outer is None else outer)
        self.add("graphs", debugged_graph=fields)
        return graph_id

    def op(self, graph, name, op_type, inputs=(), code=None):
        fields = {
            "op_type": _bytes(op_type),
            "op_name": _bytes(name),
            "graph_id": graph,
            "input_names": list(map(_bytes, inputs)),
            "num_outputs": 1,
            "code_location": self._location(code or op_type),
        }
        self.add("graphs", graph_op_creation=fields)

    def trace(
        self, graph, name, *, slot=0, device=CPU, mode=Mode.FULL_HEALTH, proto=None, **counts
    ):
        fields = {
            "tfdbg_context_id": graph,
            "op_name": _bytes(name),
            "output_slot": slot,
            "tensor_debug_mode": mode,
            "tensor_proto": proto or health(**counts),
            "device_name": _bytes(device),
        }
        self.add("graph_execution_traces", graph_execution_trace=fields)

    def execute(self, op_type, inputs=(), *, code=None, graph=b"", **counts):
        """An eager op with one output, whose tensor id it returns."""
        output_id = next(self._tensor_ids)
        fields = {
            "op_type": _bytes(op_type),
            "num_outputs": 1,
            "graph_id": graph,
            "input_tensor_ids": list(inputs),
            "output_tensor_ids": [output_id],
            "output_tensor_device_ids": [1],
            "tensor_debug_mode": Mode.FULL_HEALTH,
            "tensor_protos": [health(**counts)],
            "code_location": self._location(code or op_type),
        }
        self.add("execution", execution=fields)
        return output_id

    def call(self, graph, inputs=(), **counts):
        name = self._graph_names[graph]
        op_type = f"__inference_{name}_{list(self._graph_names).index(graph)}"
        return self.execute(op_type, inputs, code=f"{name}()", graph=graph, **counts)

    def path(self, suffix):
        return self.folder / f"{self.prefix}.{suffix}"

    def write(self):
        """Writes the six files, and returns their folder."""
        self.folder.mkdir(parents=True, exist_ok=True)
        script = {"file_path": _bytes(self._script), "lines": list(self._frames)}
        source = DebugEvent(wall_time=1.0, source_file=script).SerializeToString()
        for suffix, payloads in self.records.items():
            first = [source] if suffix == "source_files" else []
            self.path(suffix).write_bytes(b"".join(map(framed, first + payloads)))
        return self.folder

    def _location(self, code):
        """A stack of one frame, at the script's line with this text."""
        code = _bytes(code)
        if code not in self._frames:
            self._frames[code] = str(uuid.uuid4()).encode()
            place = {"line": len(self._frames), "func": b"main"}
            frame = {"id": self._frames[code], "file_line_col": place}
            self.add("stack_frames", stack_frame_with_id=frame)
        return {"host_name": b"host", "stack_frame_ids": [self._frames[code]]}
