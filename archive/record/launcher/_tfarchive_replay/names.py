"""Puts a step's graph into the model's own terms: its layers, variables, inputs and loss."""

from __future__ import annotations

import linecache
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._tfarchive_probes import tensorflow
from . import runtime
from .effects import DATA_READS
from .graphs import Edge, Graph, Node, argument_positions, behind_identities
from .notes import LAYERS, METRICS, OPTIMIZERS, Notes, is_model, notes_of
from .runtime import FLOATS, RESOURCE

KERAS_STEPS = frozenset(
    {"one_step_on_data", "one_step_on_iterator", "multi_step_on_iterator", "multi_step_on_data"}
    | {"one_step_on_data_distributed", "train_function", "test_function", "predict_function"}
)
_GRADIENT_SCOPE = re.compile(r"(.*/)?(gradient_tape|gradients(_\d+)?)/")
_nest = tensorflow("util.nest")


@dataclass(eq=False)
class Layer:
    name: str
    kind: str
    activation: str | None
    file: str | None
    line: int | None
    code: str | None
    is_output: bool = False
    outputs: list[tuple[Edge, int | None]] = field(default_factory=list)


@dataclass(eq=False)
class Variable:
    name: str
    # weight, frozen, state, metric, optimizer or other.
    kind: str
    layer: Layer | None = None
    # None if no gradient was asked for. Sparse ones come with their indices.
    gradients: list[tuple[Edge, Edge | None]] | None = None
    # The position of the variable that holds the factor of its gradients, or that factor.
    scale: int | float = 1.0
    is_replica: bool = False


class Names:
    """Holds nothing of the program's, so that a model that is done with can be freed."""

    def __init__(self, graph: Graph, taken_in: Sequence[Node], inputs: Sequence[Any]) -> None:
        self._positions = {
            inputs[position]._id: position
            for position, node in enumerate(graph.arguments)
            if node.dtypes == [RESOURCE] and runtime.variable_dtype(inputs[position])
        }
        self.layers: list[Layer] = []
        self.variables: dict[int, Variable] = {}
        self.scopes: dict[str, Layer] = {}
        # The names and kinds of the tensors that hold the data.
        self.inputs: dict[Edge, tuple[str, str]] = {}
        self.targets: list[Edge] = []
        self.rates: list[Edge] = []
        # Positions of variables: the loss scale and its counter.
        self.scaling: tuple[int, int] | None = None
        self.rate: int | None = None
        self.optimizer: str | None = None
        self.optimizer_place: dict[str, Any] = {}

        noted = [
            (notes_of(function._cached_graph), tensors)
            for each in graph.graphs()
            for function, tensors in each.tensors
            if function._cached_graph is not None
        ]
        paths = [call.path for notes, _ in noted for call in notes.calls]
        model = next((path[0] for path in paths if is_model(path[0])), None)
        self.model: str | None = model and model.name
        self._name_layers(noted)
        self._name_other_variables(graph.source._cached_graph)
        self._find_gradients(noted)
        self._name_inputs(graph, taken_in, model)
        self.results = _name_results(graph, self.targets)
        self.tracker = self._find_tracker(graph)
        losses = [loss for notes, _ in noted for loss in notes.losses]
        self.loss = ", ".join(dict.fromkeys(map(_loss_name, losses))) or None
        from_logits = {_takes_logits(loss) for loss in losses} - {None}
        self.from_logits = from_logits.pop() if len(from_logits) == 1 else None

    @property
    def is_training(self) -> bool:
        return any(each.gradients is not None for each in self.variables.values())

    def layer_of(self, node: Node | None) -> Layer | None:
        """The layer that made the op or, for an op of a gradient, its forward op."""
        while node is not None:
            name = node.definition.name if node.definition else node.name
            for scope in (
                name,
                _GRADIENT_SCOPE.sub("", name, count=1),
                name.replace("gradient_tape/", ""),
            ):
                while scope := scope.rpartition("/")[0]:
                    if scope in self.scopes:
                        return self.scopes[scope]
            node = node.caller
        return None

    def _positions_of(self, variable: Any) -> list[int]:
        """Where a variable is among the arguments: once for each replica that it has."""
        variable = getattr(variable, "_value", variable)
        parts = getattr(variable, "values", None) or [variable]
        handles = (getattr(getattr(each, "_variable", each), "_handle", None) for each in parts)
        found = (self._positions.get(getattr(each, "_id", None)) for each in handles)
        return [position for position in found if position is not None]

    def _add(self, variable: Any, name: str, kind: str, layer: Layer | None = None) -> None:
        for replica, position in enumerate(self._positions_of(variable)):
            if position not in self.variables:
                taken, own = {each.name for each in self.variables.values()}, name
                for number in range(1, len(taken) + 1) if name in taken else ():
                    if (own := f"{name}_{number}") not in taken:
                        break
                self.variables[position] = Variable(own, kind, layer, is_replica=replica > 0)

    def _name_layers(self, noted: list[tuple[Notes, Any]]) -> None:
        def shown(path: tuple[Any, ...]) -> tuple[Any, ...]:
            """The path down to the innermost layer that the user made."""
            return tuple(each for each in path if _whole(each) is each)

        paths = {id(path[-1]): path for n, _ in noted for c in n.calls if (path := shown(c.path))}
        paths = {key: path for key, path in paths.items() if not is_model(path[-1])}
        repeats = Counter(path[-1].name for path in paths.values())
        layers: dict[int, Layer] = {}
        for key, path in paths.items():
            is_unique = repeats[path[-1].name] == 1
            name = "/".join(
                each.name for each in (path[-1:] if is_unique else path[is_model(path[0]) :])
            )
            if clashes := sum(each.name.partition("#")[0] == name for each in layers.values()):
                name = f"{name}#{clashes + 1}"
            layers[key] = _describe_layer(path[-1], name)
        self.layers = list(layers.values())
        for notes, tensors in noted:
            final = {
                name
                for call in notes.calls
                if len(call.path) == 1 and is_model(call.path[0])
                for name, _ in call.outputs
            }
            for call in notes.calls:
                if layer := layers.get(id(call.path[-1])):
                    layer.outputs += [
                        (tensors[n], rank) for n, rank in call.outputs if n in tensors
                    ]
                    layer.is_output |= any(name in final for name, _ in call.outputs)
            for scope, path in notes.scopes.items():
                if layer := layers.get(id((shown(path) or [None])[-1])):
                    self.scopes[scope] = layer
        for each in list(LAYERS):
            whole = _whole(each)
            layer = layers.get(id(whole))
            prefix = (layer or whole).name + ("" if whole is each else f"/{each.name}")
            for variable, kind in _own_variables(each):
                self._add(variable, f"{prefix}/{_short_name(variable)}", kind, layer)

    def _name_other_variables(self, graph: Any) -> None:
        for metric in sorted(METRICS, key=lambda each: each.name):
            for variable in [
                *getattr(metric, "_variables", ()),
                *getattr(metric, "_non_trainable_weights", ()),
            ]:
                self._add(variable, f"{metric.name}/{_short_name(variable)}", "metric")
        for optimizer in list(OPTIMIZERS):
            held = vars(optimizer)
            if any(map(self._positions_of, [held.get("_iterations")])) and not hasattr(
                optimizer, "inner_optimizer"
            ):
                self.optimizer = type(optimizer).__name__
                file, line = OPTIMIZERS[optimizer]
                self.optimizer_place = {
                    "optimizer_file": file,
                    "optimizer_line": line,
                    "optimizer_code": linecache.getline(file, line).strip() or None,
                }
                rates = [
                    held.get("_current_learning_rate"),
                    held.get("_learning_rate"),
                    held.get("_hyper", {}).get("learning_rate"),
                ]
                self.rate = next(
                    (found[0] for found in map(self._positions_of, rates) if found), None
                )
            own = [
                *held.get("_variables", ()),
                *held.get("_weights", ()),
                *held.get("_hyper", {}).values(),
                *held.values(),
            ]
            for variable in (
                each for each in [*own, *_scaling(optimizer)] if hasattr(each, "assign")
            ):
                self._add(variable, f"optimizer/{variable.name.partition(':')[0]}", "optimizer")
        for variable in getattr(graph, "variables", ()):
            self._add(variable, variable.name.partition(":")[0], "other")
        for position in self._positions.values():
            self.variables.setdefault(position, Variable(f"variable_{position}", "other"))

    def _find_tracker(self, graph: Graph) -> tuple[int, int] | None:
        """The positions of the total and count of the mean that the step adds its loss to."""
        means = {}
        for metric in METRICS:
            parts = [self._positions_of(getattr(metric, name, None)) for name in ("total", "count")]
            if "loss" in metric.name.lower() and [*map(len, parts)] == [1, 1]:
                means[parts[0][0], parts[1][0]] = metric.name
        if named := [mean for mean, name in means.items() if name == "loss"]:
            return min(named)
        # Of several, such as a loss and its terms, the one that takes what is differentiated.
        for target in self.targets if means else ():
            fed = _variables_fed_by(graph, behind_identities(target).node)
            if found := [mean for mean in means if mean[0] in fed]:
                return min(found)
        is_plain = len(means) == 1 and "loss" not in self.results.values()
        return min(means) if is_plain else None

    def _find_gradients(self, noted: list[tuple[Notes, Any]]) -> None:
        for notes, tensors in noted:
            self.targets += [tensors[name] for name in notes.targets if name in tensors]
            self.rates += [tensors[name] for name in notes.rates[:1] if name in tensors]
            for each in notes.gradients:
                for position in self._positions_of(each.variable)[:1]:
                    variable = self.variables[position]
                    variable.kind = "weight" if variable.kind == "other" else variable.kind
                    variable.gradients = variable.gradients or []
                    if each.values in tensors:
                        variable.gradients.append((tensors[each.values], tensors.get(each.indices)))
                    if each.scaled_by is not None:
                        variable.scale = self._scale_of(each.scaled_by)

    def _scale_of(self, optimizer: Any) -> int | float:
        scale, counter = map(self._positions_of, _scaling(optimizer))
        if scale and counter:
            self.scaling = (scale[0], counter[0])
            return scale[0]
        fixed = getattr(optimizer, "loss_scale_factor", None) or optimizer.initial_scale
        return float(fixed)

    def _name_inputs(self, graph: Graph, taken_in: Sequence[Node], model: Any) -> None:
        python_graph = graph.source._cached_graph
        signature = getattr(python_graph, "structured_input_signature", None)
        reads = [node for node in taken_in if node.op in DATA_READS]
        edges = [Edge(node, 0) for node in graph.arguments]
        if signature is None or python_graph.name not in KERAS_STEPS or not signature[0]:
            given = len(edges) - len(getattr(python_graph, "external_captures", ()))
            self.inputs = {e: (e.node.name, "input") for e in edges[:given] if e.dtype != RESOURCE}
            return
        data = signature[0][0]
        if hasattr(data, "_element_spec") and len(reads) == 1:
            data, edges = data._element_spec, reads[0].outputs
        elif reads:
            return
        elif isinstance(data, list) and len(data) == 1:  # `predict` passes a list of batches.
            data = data[0]
        self.inputs = dict(zip(edges, _keras_inputs(data, model)))


def _variables_fed_by(graph: Graph, source: Node) -> set[int | None]:
    """The positions of the variables that are assigned something made from the node's output."""
    reached = {source}
    for node in graph.nodes:
        if any(edge.node in reached for edge in node.inputs):
            reached.add(node)
    position_of = argument_positions(graph)
    return {position_of(node.inputs[0]) for node in reached if node.op.startswith("Assign")}


def _keras_inputs(data: Any, model: Any) -> Iterator[tuple[str, str]]:
    """Names each tensor of a batch, which is x, or a tuple of x, y and perhaps sample weights."""
    given = getattr(model, "inputs", None) or ()
    names = getattr(model, "input_names", None) or [each.name for each in given]
    parts = data if isinstance(data, (tuple, list)) else (data,)
    for part, kind in zip(parts, ("input", "target", "sample_weight")):
        for position, (path, spec) in enumerate(_nest.flatten_with_tuple_paths(part)):
            if kind != "input":
                name = "y" if kind == "target" else kind
            elif path and isinstance(path[-1], str):
                name = path[-1]
            else:
                name = (
                    names[position] if position < len(names) else "_".join(map(str, ("x", *path)))
                )
            tensors = _nest.flatten(spec, expand_composites=True)
            yield from ((name, kind) for each in tensors if hasattr(each, "dtype"))


def _name_results(graph: Graph, targets: Sequence[Edge]) -> dict[int, str]:
    """Names the results that are single numbers, by position."""
    python_graph = graph.source._cached_graph
    structure = getattr(python_graph, "structured_outputs", None)
    paths = {id(tensor): path for path, tensor in _nest.flatten_with_tuple_paths(structure)}
    losses = {behind_identities(edge) for edge in targets}
    names: dict[int, str] = {}
    for position, (edge, tensor) in enumerate(
        zip(graph.results, getattr(python_graph, "outputs", ()))
    ):
        if edge.dtype in FLOATS and tensor.shape.rank in (0, None) and id(tensor) in paths:
            path = paths[id(tensor)]
            is_keyed = any(isinstance(part, str) for part in path)
            is_loss = behind_identities(edge) in losses and "loss" not in names.values()
            unnamed = "loss" if is_loss else f"result_{position}"
            names[position] = "/".join(map(str, path)) if is_keyed else unnamed
    if targets and [*names.values()] == [f"result_{position}" for position in names][:1]:
        return dict.fromkeys(names, "loss")
    return names


def _whole(layer: Any) -> Any:
    """The layer that the user made, of which this one is a part."""
    while (origin := LAYERS.get(layer)) and origin.whole and (whole := origin.whole()) is not None:
        layer = whole
    return layer


def _describe_layer(layer: Any, name: str) -> Layer:
    file, line, _ = LAYERS.get(layer) or (None, None, None)
    kind = type(layer).__name__
    activation = getattr(getattr(layer, "activation", None), "__name__", None)
    if kind in ("ReLU", "Softmax"):
        activation = kind.lower()
    code = linecache.getline(file, line).strip() if file and line else None
    return Layer(name, kind, activation, file, line, code or None)


def _own_variables(layer: Any) -> Iterator[tuple[Any, str]]:
    held = vars(layer)
    if hasattr(type(layer), "update_state"):  # In Keras 2, a metric is a layer.
        return
    for variable in (*held.get("_trainable_variables", ()), *held.get("_trainable_weights", ())):
        yield variable, "weight" if variable.trainable and layer.trainable else "frozen"
    for variable in (
        *held.get("_non_trainable_variables", ()),
        *held.get("_non_trainable_weights", ()),
    ):
        yield variable, "state"
    for generator in held.get("_seed_generators", ()):
        yield generator.state, "state"


def _short_name(variable: Any) -> str:
    return str(variable.name).partition(":")[0].rpartition("/")[2]


def _scaling(optimizer: Any) -> tuple[Any, Any]:
    """The variables of dynamic loss scaling: the factor, and the steps since it changed."""
    held = vars(optimizer)
    if (state := held.get("_loss_scale")) is not None:
        return getattr(state, "current_loss_scale", None), getattr(state, "counter", None)
    return held.get("dynamic_scale"), held.get("step_counter")


def _loss_name(loss: Any) -> str:
    return getattr(getattr(loss, "fn", None), "__name__", None) or type(loss).__name__


def _takes_logits(loss: Any) -> bool | None:
    given = {**vars(loss), **getattr(loss, "_fn_kwargs", {})}
    return (
        bool(given["from_logits"])
        if "from_logits" in given
        else (False if "crossentropy" in _loss_name(loss) else None)
    )
