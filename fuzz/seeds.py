"""Small valid inputs for each target to start from."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, product
from typing import Any

from google.protobuf import json_format, text_format

from archive.formats.dumps.summaries import VECTOR_LAYOUTS
from archive.formats.protobuf.messages import (
    AttrValue,
    DebugEvent,
    Event,
    HloProto,
    HParamsPluginData,
    RunMetadata,
    TensorProto,
    XSpace,
)
from archive.formats.tensors.dtypes import DTYPES


def framing_seeds() -> Iterator[bytes]:
    yield b"\2first|\1payload hit|\2second|\x7dheader is hit here|\0loose bytes|\2|\2last"


def readers_seeds() -> Iterator[bytes]:
    tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": 2}]}, "float_val": [0.5]}
    attributes = {
        "value": AttrValue(tensor=tensor),
        "l": AttrValue(list={"s": [b"\xff"], "b": [True]}),
    }
    node = {"node_name": "a", "all_start_micros": 5, "memory": [{"total_bytes": 8}]}
    step = {"dev_stats": [{"device": "/cpu:0", "node_stats": [node], "thread_names": {1: "t"}}]}
    graph = {"node": [{"name": "a", "op": "Const", "input": ["^b"], "attr": attributes}]}
    profile = RunMetadata(step_stats=step, partition_graphs=[graph])
    for message in (profile, profile.step_stats):
        text, document = text_format.MessageToString(message), json_format.MessageToJson(message)
        yield from (message.SerializeToString(), gzip.compress(message.SerializeToString()))
        yield from (text.encode(), text.encode("utf-16"), f"{text}new {{ a: [1] }}".encode())
        yield from (document.encode(), json.dumps(document).encode())
    payload = profile.SerializeToString()
    value = {"tag": b"trace", "tensor": {"dtype": 7, "string_val": [payload]}}
    for other in (
        Event(wall_time=1, file_version=b"brain.Event:2"),
        Event(wall_time=1, tagged_run_metadata={"tag": b"step", "run_metadata": payload}),
        Event(wall_time=1, summary={"value": [value]}),
        XSpace(planes=[{"name": b"/host:CPU", "lines": [{"events": [{"duration_ps": 1}]}]}]),
    ):
        yield other.SerializeToString()


def tensors_seeds() -> Iterator[bytes]:
    lists = {"string_val": [b"a", b"bc"], "float8_val": b"\1\x7f"}
    for code, dtype in DTYPES.items():
        if dtype.value_list:
            listed = {dtype.value_list: lists.get(dtype.value_list, [0, 1])}
            content = (
                bytes(range(60)) * dtype.numpy.itemsize if dtype.numpy is not None else b"\1" * 120
            )
            for value in (listed, {"tensor_content": content}):
                shape = {"dim": [{"size": 2}, {"size": 30}]}
                yield TensorProto(dtype=code, tensor_shape=shape, **value).SerializeToString()


def summaries_seeds() -> Iterator[bytes]:
    plugin = {"plugin_data": {"plugin_name": b"scalars"}}
    values: list[dict[str, object]] = [
        {"tag": b"loss", "simple_value": 0.5},
        {"tag": b"loss", "metadata": plugin, "tensor": {"dtype": 1, "tensor_content": b"1234"}},
        {"tag": b"loss", "tensor": {"dtype": 2, "double_val": [2]}},
        {"tag": b"rate", "metadata": plugin, "tensor": {"dtype": 19, "half_val": [1]}},
        {"tag": b"kernel", "histo": b"12345"},
    ]
    summaries = [*([value] for value in values), values[:2]]
    events = [Event(wall_time=1, step=300, summary={"value": each}) for each in summaries]
    yield from (event.SerializeToString() for event in events)
    yield b"|".join(event.SerializeToString() for event in events)


def executions_seeds() -> Iterator[bytes]:
    for mode, layout in VECTOR_LAYOUTS.items():
        shape = {"dim": [{"size": len(layout)}]}
        summary = {"dtype": 2, "tensor_shape": shape, "tensor_content": bytes(8 * len(layout))}
        execution = {
            "op_type": b"AddV2",
            "num_outputs": 2,
            "input_tensor_ids": [3, 300],
            "output_tensor_ids": [301, 302],
            "tensor_debug_mode": mode,
            "tensor_protos": [summary, {}],
            "code_location": {"host_name": b"h", "stack_frame_ids": [b"a", b"b"]},
            "output_tensor_device_ids": [1, 1],
        }
        events = (DebugEvent(wall_time=1, step=step, execution=execution) for step in (0, 200))
        yield b"|".join(event.SerializeToString() for event in events)


def params_seeds() -> Iterator[bytes]:
    shape = {"class_name": "__tuple__", "items": [None, 4]}
    layer = {"class_name": "Dense", "config": {"name": "dense_3", "dtype": "f", "shape": shape}}
    adam = {"class_name": "Adam", "config": {"learning_rate": 0.5, "inner_optimizer": None}}
    model = {"class_name": "Functional", "config": {"name": "model_1", "layers": [layer]}}
    yield json.dumps(model | {"compile_config": {"optimizer": adam, "loss": ["mse"]}}).encode()
    values = [{"number_value": 1}, {"string_value": b"1e3"}, {"list_value": {"values": [{}]}}]
    started = {"hparams": [{"key": b"rate", "value": value} for value in values]}
    yield HParamsPluginData(session_start_info=started).SerializeToString()


def hlo_seeds() -> Iterator[bytes]:
    origins = [
        {"op_name": b"jit(f)/jvp(a)/dot_general[n=(1, 2)]", "stack_frame_id": 2},
        {"op_name": b"a/MatMul;b", "op_type": b"MatMul", "source_file": b"t.py", "source_line": 3},
        {},
    ]
    instructions = [
        {"name": b"fusion.%d" % number, "opcode": b"fusion", "metadata": origin}
        for number, origin in enumerate(origins)
    ]
    stacks = {
        "file_names": [b"train.py", b"/lib/python3.12/functools.py"],
        "file_locations": [{"file_name_id": 1, "line": 7}, {"file_name_id": 2, "line": 9}],
        "stack_frames": [{"file_location_id": 1}, {"file_location_id": 2, "parent_frame_id": 1}],
    }
    module = {"computations": [{"instructions": instructions}], "stack_frame_index": stacks}
    yield HloProto(hlo_module=module).SerializeToString()


# The plane and line, the name, the start and duration in microseconds, and the stats.
_Event = tuple[str, str, int, int, dict[str, int | str]]


def _thrice(*events: _Event) -> bytes:
    """Makes a capture of three steps. A stat that is 0 counts them."""
    space, ids = XSpace(), defaultdict[str, int](count(1).__next__)
    planes = defaultdict[str, Any](space.planes.add)
    lines = {}
    for step, (place, name, start, duration, stats) in product(range(3), events):
        plane_name, line_name = place.split(" ", 1)
        plane = planes[plane_name]
        plane.name = plane_name.encode()
        if place not in lines:
            lines[place] = plane.lines.add(id=len(lines), name=line_name.encode())
        event = lines[place].events.add(metadata_id=ids[name], duration_ps=duration * 10**6)
        event.offset_ps = (100 * step + start) * 10**6
        plane.event_metadata[ids[name]].name = name.encode()
        for key, value in stats.items():
            plane.stat_metadata[ids[key]].name = key.encode()
            if isinstance(value, str):
                event.stats.add(metadata_id=ids[key], str_value=value.encode())
            else:
                event.stats.add(metadata_id=ids[key], int64_value=value or step)
    return bytes(space.SerializeToString())


def captures_seeds() -> Iterator[bytes]:
    host, gpu, tpu = "/host:CPU python", "/device:GPU:0 Stream #7", "/device:TPU:0 XLA Ops"
    buffer: dict[str, int | str] = {"addr": 0, "allocation_bytes": 8, "bytes_allocated": 64}
    yield _thrice(
        (host, "train", 0, 90, {"step_num": 0}),
        (host, "next:IteratorGetNext", 1, 40, {}),
        ("/host:CPU tf_data", "Iterator::Prefetch::Map", 0, 40, {}),
        (host, "dense/MatMul:MatMul", 50, 9, {}),
        (host, "MemoryAllocation", 51, 0, {"allocator_name": "GPU_0_bfc", **buffer}),
        (host, "cuLaunchKernel", 52, 1, {"correlation_id": 0}),
        (gpu, "gemm", 60, 50, {"correlation_id": 0}),
        (gpu, "MemcpyH2D", 45, 20, {"memcpy_details": "size:8", "group_id": 0}),
    )
    yield _thrice(
        (host, "step", 0, 90, {"tf_function_call": "traced-nonXla", "tracing_count": 0}),
        (host, "EagerLocalExecute: __inference_step_9", 70, 20, {}),
        (host, "EagerKernelExecute", 71, 18, {}),
    )
    yield _thrice(
        *((host, f"EagerLocalExecute: {op}", 9 * len(op), 8, {}) for op in ("Neg", "Tanh"))
    )
    yield _thrice(
        (host, "PjitFunction(f)", 0, 5, {}),
        ("/host:CPU xla", "dot.1", 6, 99, {"hlo_op": "dot.1", "hlo_module": "jit_f", "run_id": 0}),
    )
    yield _thrice(
        ("/device:TPU:0 Steps", "1", 0, 90, {"group_id": 0}),
        (tpu, "%while = while()", 1, 80, {"device_offset_ps": 0, "device_duration_ps": 9000}),
    )


SEEDS = {
    "framing": framing_seeds,
    "readers": readers_seeds,
    "tensors": tensors_seeds,
    "summaries": summaries_seeds,
    "executions": executions_seeds,
    "params": params_seeds,
    "hlo": hlo_seeds,
    "captures": captures_seeds,
}
