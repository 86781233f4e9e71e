"""Reads hyperparameters from a summary value: the hparams plugin's, or a Keras model's."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError

from archive.formats import limits
from archive.formats.errors import FormatError, LimitError
from archive.formats.event_files.events import only_string
from archive.formats.event_files.keras_config import model_params
from archive.formats.protobuf.messages import HParamsPluginData
from archive.formats.text import storable

_DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
# Up to here a float holds every integer.
_EXACT_INTEGERS = 2**53


class Source(StrEnum):
    HPARAMS = "hparams"
    MODEL = "model"


SOURCE_OF_PLUGIN = {"hparams": Source.HPARAMS, "graph_keras_model": Source.MODEL}


@dataclass(frozen=True, slots=True)
class Param:
    source: Source
    name: str
    value: str
    number: float | None


def read_params(source: Source, value: Any) -> list[Param]:
    """Reads a summary value of one of the plugins in SOURCE_OF_PLUGIN."""
    try:
        if source is Source.HPARAMS:
            pairs = _of_hparams(value.metadata.plugin_data.content)
        else:
            pairs = _of_model(only_string(value.tensor))
        params = [_param(source, *pair) for pair in islice(pairs, limits.MAX_PARAMS + 1)]
    except RecursionError:
        raise LimitError("the model's configuration is nested too deeply") from None
    if len(params) > limits.MAX_PARAMS:
        raise LimitError(f"it is past the limit of {limits.MAX_PARAMS:,} hyperparameters")
    return params


def _of_hparams(content: bytes) -> Iterator[tuple[str, Any]]:
    limits.check_size("the list of hyperparameters", len(content), limits.MAX_PARAMS_BYTES)
    try:
        entries = HParamsPluginData.FromString(content).session_start_info.hparams
    except DecodeError:
        raise FormatError("its hyperparameters cannot be decoded") from None
    return ((storable(entry.key), _plain(entry.value)) for entry in entries)


def _plain(value: Any) -> Any:
    match value.WhichOneof("kind"):
        case "number_value":
            return _whole(value.number_value)
        case "string_value":
            return storable(value.string_value)
        case "bool_value":
            return value.bool_value
        case "list_value":
            return [_plain(each) for each in value.list_value.values]
        case "struct_value":
            return {storable(each.key): _plain(each.value) for each in value.struct_value.fields}
    return None


def _of_model(text: bytes) -> Iterator[tuple[str, Any]]:
    limits.check_size("the model's configuration", len(text), limits.MAX_PARAMS_BYTES)
    try:
        return model_params(json.loads(text))
    except ValueError as error:
        raise FormatError(f"the model's configuration is not JSON ({error})") from None


def _param(source: Source, name: str, value: Any) -> Param:
    limits.check_name(name)
    if isinstance(value, float):
        return Param(source, _storable(name), json.dumps(_whole(value)), value)
    text = (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    )
    number = float(text) if _DECIMAL.fullmatch(text) else None
    return Param(source, _storable(name), _storable(text), number)


def _whole(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) <= _EXACT_INTEGERS else number


def _storable(text: str) -> str:
    # JSON can spell half of a surrogate pair.
    return storable(text.encode("utf-8", "backslashreplace"))
