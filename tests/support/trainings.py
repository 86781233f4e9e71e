"""Writes what `record` keeps of a Keras training, with any figures for its layers."""

import json

from tests.support.dumps import Dump, framed

LAYERS = ("first", "middle", "out")
HEALTHY = {"weight_norm": 4.0, "gradient_norm": 0.5, "update_norm": 0.01, "dead_share": 0.1}
# The line that builds each layer is its place in LAYERS, from 1.
OPTIMIZER_LINE = 9
BATCHES = 10


def from_step(first, layer=None, last=None, **figures):
    """A change to one layer's figures, or to all layers'."""

    def change(step, name):
        is_within = first <= step and (last is None or step <= last)
        return figures if is_within and layer in (None, name) else {}

    return change


def write_training(
    folder,
    *changes,
    steps=20,
    loss=lambda step: 1.0,
    rate=lambda step: 0.01,
    activations=("relu", "relu", "linear"),
    variables=None,
    skipped=None,
    **dump_options,
):
    """Every step is observed. `variables` changes the facts of a layer's one variable."""
    dump = Dump(folder, **dump_options)
    graph = dump.graph("one_step_on_data")
    dump.op(graph, "loss", "Mean")
    kernels = {
        name: {"kind": "weight", "has_gradient": True, "is_written": True}
        | (variables or {}).get(name, {})
        for name in LAYERS
    }
    entries = []

    def note(kind, **fields):
        entries.append({"kind": kind, "graph_id": graph.decode(), "wall_time": dump.now, **fields})

    note(
        "graph",
        function="model.fit",
        method="replayed",
        is_compiled=False,
        model="model",
        optimizer_file="/src/train.py",
        optimizer_line=OPTIMIZER_LINE,
        layers=[
            {"layer": name, "layer_type": "Dense", "activation": activation, "scopes": [name]}
            | {"file": "/src/train.py", "line": line, "is_output": name == LAYERS[-1]}
            for line, (name, activation) in enumerate(zip(LAYERS, activations, strict=True), 1)
        ],
        arguments=[
            {"op_name": f"{name}/kernel", "slot": 0, "name": f"{name}/kernel", "layer": name, **its}
            for name, its in kernels.items()
        ],
    )
    for step in range(steps):
        started_at = dump.now
        dump.trace(graph, "loss")
        dump.call(graph)
        epoch, batch = divmod(step, BATCHES)
        is_skipped = None if skipped is None else step in skipped
        when = {"phase": "train", "epoch": epoch, "started_at": started_at}
        note(
            "step",
            **when,
            step=step,
            batch=batch,
            reason="last",
            has_tensors=True,
            loss=loss(step),
            learning_rate=rate(step),
            is_skipped=is_skipped,
            layers=[row for name in LAYERS for row in _readings(step, name, kernels, changes)],
        )
        note(
            "watched",
            **when,
            first_step=step,
            first_batch=batch,
            steps=1,
            nonfinite_steps=0,
            skipped_steps=None if skipped is None else [step] * is_skipped,
        )
    dump.write()
    dump.path("replay").write_bytes(b"".join(framed(json.dumps(e).encode()) for e in entries))
    return dump.folder


def _readings(step, layer, kernels, changes):
    figures = HEALTHY.copy()
    if not kernels[layer]["has_gradient"]:
        figures |= {"gradient_norm": None, "update_norm": 0.0}
    for change in changes:
        figures |= change(step, layer)
    norms = {name: figures.pop(name) for name in list(figures) if name.endswith("_norm")}
    return {"layer": layer, **figures}, {"layer": layer, "variable": f"{layer}/kernel", **norms}
