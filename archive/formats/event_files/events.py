"""Finds the RunMetadata that the records of a TensorBoard event file carry."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from google.protobuf.message import DecodeError

from archive.formats.errors import FormatError
from archive.formats.protobuf import wire
from archive.formats.protobuf.messages import (
    DebugEvent,
    Event,
    GraphDef,
    RunMetadata,
    Summary,
    TaggedRunMetadata,
    TensorProto,
)
from archive.formats.protobuf.signatures import begins_like, can_encode
from archive.formats.tensors.dtypes import STRING
from archive.formats.tensors.strings import unpack_strings
from archive.formats.text import storable

EVENT_FILE_VERSION = b"brain.Event:"
_DUMP_FILE_VERSION = b"debug.Event:"


class Carrier(StrEnum):
    """`Event.tagged_run_metadata`, or the plugin name of a summary value."""

    TAGGED = "tagged"
    GRAPH_RUN_METADATA = "graph_run_metadata"
    GRAPH_RUN_METADATA_GRAPH = "graph_run_metadata_graph"
    GRAPH_TAGGED_RUN_METADATA = "graph_tagged_run_metadata"


_PLUGINS = {carrier.encode(): carrier for carrier in Carrier if carrier is not Carrier.TAGGED}
_IN_EVERY_PLUGIN_NAME = b"_run_metadata"


@dataclass(frozen=True, slots=True)
class CarriedProfile:
    tag: str
    step: int
    wall_time: float
    carrier: Carrier
    # A serialised RunMetadata. TensorFlow 2 often writes an empty one.
    payload: bytes


class EventDecoder:
    """Decodes the records of one file, in order.

    The TensorFlow 1 writer names a plugin only on a tag's first value. To resume in mid-file, pass
    the earlier decoder's `plugins`, or the tag and carrier of each profile that it gave.
    """

    def __init__(self, plugins: Mapping[str, str] | None = None) -> None:
        self.plugins = {
            tag: Carrier(name) for tag, name in (plugins or {}).items() if name != Carrier.TAGGED
        }

    def decode(self, payload: bytes) -> list[CarriedProfile]:
        try:
            event = Event.FromString(payload)
        except DecodeError:
            raise FormatError("the record is not an Event") from None
        if event.HasField("tagged_run_metadata"):
            tagged = event.tagged_run_metadata
            found = [(storable(tagged.tag), Carrier.TAGGED, tagged.run_metadata)]
        elif self.plugins or _IN_EVERY_PLUGIN_NAME in payload:
            found = self._in_summary(event.summary)
        else:
            return []
        return [
            CarriedProfile(tag, event.step, event.wall_time, carrier, serialised)
            for tag, carrier, serialised in found
        ]

    def _in_summary(self, summary: Summary) -> list[tuple[str, Carrier, bytes]]:
        found = []
        for value in summary.value[:]:
            if not value.HasField("tensor"):
                continue
            tag = storable(value.tag or value.node_name)
            plugin = value.metadata.plugin_data.plugin_name
            if plugin in _PLUGINS:
                self.plugins[tag] = _PLUGINS[plugin]
            elif plugin:
                self.plugins.pop(tag, None)
            if tag in self.plugins and value.tensor.dtype == STRING:
                found.append((tag, self.plugins[tag], only_string(value.tensor)))
        return found


def only_string(tensor: TensorProto) -> bytes:
    if tensor.tensor_content:
        return unpack_strings(tensor.tensor_content, 1)[0]
    return next(iter(tensor.string_val), b"")


def looks_like_event_file(first_payload: bytes) -> bool:
    """Whether this payload, or this start of one, is an Event.

    A DebugEvent has the same outline, so the content of the field decides. A file normally begins
    with its version, but one that was split or filtered need not.
    """
    content = _fields_of(first_payload, Event)
    tagged = _fields_of(content.get("tagged_run_metadata", b""), TaggedRunMetadata)
    return (
        content.get("file_version", b"").startswith(EVENT_FILE_VERSION)
        or begins_like(RunMetadata, tagged.get("run_metadata", b""))
        or begins_like(GraphDef, content.get("graph_def", b""))
        or ("wall_time" in content and begins_like(Summary, content.get("summary", b"")))
    )


def looks_like_debug_metadata(first_payload: bytes) -> bool:
    try:
        version: bytes = DebugEvent.FromString(first_payload).debug_metadata.file_version
    except DecodeError:
        return False
    return version.startswith(_DUMP_FILE_VERSION)


def _fields_of(data: bytes, message_type: Any) -> dict[str, bytes]:
    """Reads the encoded value of each field, for as far as the data goes."""
    declared, values = message_type.DESCRIPTOR.fields_by_number, {}
    with suppress(FormatError):
        for field in wire.read_fields(data, 0, len(data)):
            if field.number not in declared or not can_encode(
                field.wire_type, declared[field.number]
            ):
                break
            values[declared[field.number].name] = data[field.start : field.end]
    return values
