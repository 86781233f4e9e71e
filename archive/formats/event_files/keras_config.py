"""Flattens the model's configuration, which Keras 2 and 3 log as JSON, into named settings.

Two trainings of one model must give the same names and values. So whatever Keras makes up for
itself is left out or renumbered: the names of layers, the wiring, and the code of lambdas.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from archive.formats import limits
from archive.formats.errors import LimitError

Settings = Iterator[tuple[str, Any]]

_NO_SETTINGS = {
    *("name", "layers", "dtype", "input_layers", "output_layers", "build_input_shape"),
    *("module", "registered_name", "shared_object_id", "function_type", "output_shape_module"),
}
# Keras's wrappers for what JSON lacks.
_PLAIN_WRAPPERS = ("__tuple__", "__numpy__", "__tensor__")
_INPUT_SHAPE_KEYS = ("batch_shape", "batch_input_shape")
_NUMBERED = re.compile(r"_[0-9]+$")
# A longer list, such as a vocabulary, is told from others by its length and a hash.
_LONGEST_LIST = 200


def model_params(model: Any) -> Settings:
    """Yields what it can of any JSON value, since custom layers configure themselves freely."""
    model = _mapping(model)
    config = _config_of(model)
    if isinstance(name := config.get("name") or model.get("class_name"), str):
        yield "model", _NUMBERED.sub("", name)
    yield from _of_compilation(_mapping(model.get("compile_config")))
    yield from _of_fields("model.", config)
    layers = list(islice(_named_layers("", model), limits.MAX_LAYERS + 1))
    if len(layers) > limits.MAX_LAYERS:
        raise LimitError(f"the model is past the limit of {limits.MAX_LAYERS:,} layers")
    if not layers:
        return
    yield "layers", sum(layer.get("class_name") != "InputLayer" for _, layer in layers)
    # One change of policy is one change, and not one for each layer.
    dtypes = {name: _dtype_of(layer) for name, layer in layers}
    counts = Counter(
        dtypes[name] for name, layer in layers if layer.get("class_name") != "InputLayer"
    )
    del counts[None]
    usual = max(counts, key=counts.__getitem__, default=None)
    yield from _flatten("dtype", usual)
    for name, layer in layers:
        yield from _flatten(f"{name}.class", layer.get("class_name"))
        yield from _flatten(f"{name}.dtype", None if dtypes[name] == usual else dtypes[name])
        yield from _of_fields(f"{name}.", _config_of(layer))


def _of_compilation(compilation: dict[str, Any]) -> Settings:
    optimizer = compilation.get("optimizer")
    if inner := _config_of(optimizer).get("inner_optimizer"):
        yield "loss_scaling", True
        optimizer = inner
    for name, value in _flatten("optimizer", optimizer):
        yield name.replace("optimizer.learning_rate", "learning_rate", 1), value
    yield from _of_fields("", {k: v for k, v in compilation.items() if k != "optimizer"})


def _named_layers(prefix: str, model: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the layers, with those of nested models, numbered as in a fresh process."""
    # Before Keras 2.2.3, a Sequential's configuration was its list of layers.
    listed = _config_of(model).get("layers", model.get("config"))
    used: Counter[str] = Counter()
    for layer in map(_mapping, listed if isinstance(listed, list) else []):
        name = str(_config_of(layer).get("name") or layer.get("name") or "layer")
        if stem := _automatic_stem(name, str(layer.get("class_name"))):
            name = f"{stem}_{used[stem]}" if used[stem] else stem
            used[stem] += 1
        limits.check_name(prefix + name)
        yield prefix + name, layer
        yield from _named_layers(f"{prefix}{name}.", layer)


def _automatic_stem(name: str, class_name: str) -> str | None:
    """The name without its number, if Keras made it up."""
    stem = _NUMBERED.sub("", name)
    if class_name == "InputLayer":
        # Keras 2 calls a Sequential's input after its first layer, such as dense_3_input.
        is_automatic = stem in ("input", "input_layer") or name.endswith("_input")
        return "input" if is_automatic else None
    if class_name in ("Functional", "Model"):
        return "model" if stem in ("functional", "model") else None
    is_automatic = stem.replace("_", "") == class_name.replace("_", "").lower()
    return stem if is_automatic or stem.startswith("tf.") else None


def _dtype_of(layer: dict[str, Any]) -> str | None:
    dtype = _config_of(layer).get("dtype")
    name = _config_of(dtype).get("name", dtype)
    return name if isinstance(name, str) else None


def _of_fields(prefix: str, fields: dict[str, Any]) -> Settings:
    for key, value in fields.items():
        if key not in _NO_SETTINGS and not _is_code(key, value):
            yield from _flatten(
                prefix + ("input_shape" if key in _INPUT_SHAPE_KEYS else key), value
            )


def _is_code(key: str, value: Any) -> bool:
    """Whether this is a lambda's bytecode, in Keras 2's form or in Keras 3's."""
    is_lambda = _mapping(value).get("class_name") == "__lambda__"
    return is_lambda or (key == "function" and isinstance(value, list))


def _flatten(name: str, value: Any) -> Settings:
    """Gives an object its class as its value, and its fields as settings of their own."""
    limits.check_name(name)
    if isinstance(value, dict) and not isinstance(value.get("class_name"), str):
        yield from _of_fields(f"{name}.", value)
    elif (plain := _plain(value)) is not None:
        yield name, _shortened(plain) if isinstance(plain, list) else plain
        if _mapping(value).get("class_name") not in _PLAIN_WRAPPERS:
            yield from _of_fields(f"{name}.", _config_of(value))


def _plain(value: Any) -> Any:
    """The value with each object in it reduced to its class, and each function to its name."""
    if isinstance(value, float):
        return _as_typed(value)
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if not isinstance(value, dict):
        return value
    class_name = value.get("class_name")
    if class_name in _PLAIN_WRAPPERS:
        return _plain(_config_of(value).get("value", value.get("items")))
    if isinstance(class_name, str):
        return value["config"] if isinstance(value.get("config"), str) else class_name
    return {key: _plain(each) for key, each in value.items()}


def _as_typed(number: float) -> float:
    """Undoes the rounding to float32 that makes 0.001 into 0.0010000000474974513."""
    with np.errstate(over="ignore"):
        narrow = np.float32(number)
    return float(str(narrow)) if float(narrow) == number and not number.is_integer() else number


def _shortened(items: list[Any]) -> list[Any] | str:
    text = json.dumps(items)
    if len(text) <= _LONGEST_LIST:
        return items
    return f"{len(items):,} items (hash {hashlib.sha256(text.encode()).hexdigest()[:8]})"


def _config_of(value: Any) -> dict[str, Any]:
    return _mapping(_mapping(value).get("config"))


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
