"""Small valid inputs for each target to start from."""

import gzip
import json
from collections.abc import Iterator

from google.protobuf import json_format, text_format

from archive.formats.protobuf.messages import (
    AttrValue,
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


SEEDS = {
    "framing": framing_seeds,
    "readers": readers_seeds,
    "tensors": tensors_seeds,
    "summaries": summaries_seeds,
    "params": params_seeds,
    "hlo": hlo_seeds,
}
