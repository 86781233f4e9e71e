"""Writes TensorBoard's event files the way that Keras and others do, without TensorFlow.

write_training(tmp_path / "night1", losses=[2.0, 1.0], val_losses=[2.1, 1.2], params={"lr": 0.1})
write_events(tmp_path / "other", START, [simple_scalar("loss", 0, 2.0, START + 1)])
"""

import json
import struct
from pathlib import Path

from archive.formats.protobuf.messages import Event, HParamsPluginData
from tests.support.dumps import framed

START = 1_700_000_000


def event(step, time, *values):
    """An encoded Event of summary values, each given as keyword arguments of Summary.Value."""
    return Event(wall_time=time, step=step, summary={"value": values}).SerializeToString()


def of_plugin(name, plugin, tensor, content=b""):
    metadata = {"plugin_data": {"plugin_name": plugin.encode(), "content": content}}
    return {"tag": name.encode(), "tensor": {"tensor_shape": {}, **tensor}, "metadata": metadata}


def scalar(name, step, value, time):
    """As TensorFlow 2 writes it."""
    tensor = {"dtype": 1, "tensor_content": struct.pack("<f", value)}
    return event(step, time, of_plugin(name, "scalars", tensor))


def simple_scalar(name, step, value, time):
    """As TensorFlow 1 and PyTorch write it."""
    return event(step, time, {"tag": name.encode(), "simple_value": value})


def histogram(name, step, time):
    shape = {"dim": [{"size": 30}, {"size": 3}]}
    tensor = {"dtype": 2, "tensor_shape": shape, "tensor_content": bytes(720)}
    return event(step, time, of_plugin(name, "histograms", tensor))


def hparams(params, time):
    fields = {bool: "bool_value", str: "string_value", int: "number_value", float: "number_value"}
    entries = [
        {"key": key.encode(), "value": {fields[type(v)]: v.encode() if isinstance(v, str) else v}}
        for key, v in params.items()
    ]
    content = HParamsPluginData(session_start_info={"hparams": entries}).SerializeToString()
    return event(0, time, of_plugin("_hparams_/session_start_info", "hparams", {}, content))


def keras_model(config, time):
    """`config` is what Model.to_json gives, parsed or as bytes."""
    text = config if isinstance(config, bytes) else json.dumps(config).encode()
    return event(
        0, time, of_plugin("keras", "graph_keras_model", {"dtype": 7, "string_val": [text]})
    )


def write_events(folder, start, events):
    """Writes a new file of encoded events, and returns its path."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder) / f"events.out.tfevents.{int(start)}.host.1.0.v2"
    header = Event(wall_time=int(start), file_version=b"brain.Event:2").SerializeToString()
    path.write_bytes(b"".join(map(framed, [header, *events])))
    return path


def write_training(
    folder,
    start=START,
    losses=(2.0, 1.0, 0.5),
    val_losses=(),
    *,
    first_epoch=0,
    params=None,
    model=None,
    metrics=None,
    epoch_seconds=10,
):
    """Writes what one `fit` with Keras's callbacks does, and returns the folder.

    `metrics` maps further names, as the progress bar has them (accuracy, val_accuracy), to a value
    for each epoch. To resume, call it again with a later `start` and a `first_epoch`.
    """
    splits = {"train": [], "validation": []}
    for name, values in {"loss": losses, "val_loss": val_losses, **(metrics or {})}.items():
        tag = f"epoch_{name.removeprefix('val_')}"
        splits["validation" if name.startswith("val_") else "train"] += [
            (index, scalar(tag, first_epoch + index, value, start + (index + 1) * epoch_seconds))
            for index, value in enumerate(values)
        ]
    if params:
        write_events(folder, start, [hparams(params, start + 0.1)])
    if model:
        splits["train"].append((-1, keras_model(model, start + 0.2)))
    for split, events in splits.items():
        if events:
            in_order = [each for _, each in sorted(events, key=lambda pair: pair[0])]
            write_events(Path(folder) / split, start + epoch_seconds * (split != "train"), in_order)
    return Path(folder)
