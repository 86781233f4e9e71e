"""Decodes the summaries of an event file: its scalars, and a count of everything else."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from archive.formats import limits
from archive.formats.errors import FormatError, LimitError
from archive.formats.event_files.repeats import Repeats, find_repeats
from archive.formats.protobuf.messages import Event, TensorProto
from archive.formats.tensors.dtypes import FLOAT32, Kind, describe_dtype
from archive.formats.tensors.values import decode_tensor, to_array
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints, Payloads

# A value's kind is the name of its plugin. These are given to values that name none.
SCALARS, TENSORS = "scalars", "tensors"
_KIND_OF_FIELD = {
    "simple_value": SCALARS,
    "histo": "histograms",
    "obsolete_old_style_histogram": "histograms",
    "image": "images",
    "audio": "audio",
}
# The kinds that are only counted, and the commonest. Other decoders need not see their records.
_PLAIN_KINDS = {*_KIND_OF_FIELD.values(), "text"}

VALUE = np.dtype(
    [("record", "i8"), ("tag", "i8"), ("step", "i8"), ("wall_time", "f8"), ("number", "f8")]
)


class Tag(NamedTuple):
    kind: str
    name: str


@dataclass(slots=True)
class Summaries:
    """What a block of records holds."""

    # A VALUE for each summary value, in the order of the records. Its `tag` indexes
    # SummaryDecoder.tags, and its `number` means nothing unless that tag is of scalars.
    values: NDArray[np.void] = field(default_factory=lambda: np.empty(0, VALUE))
    # By record: the events that may hold parameters or RunMetadata, with each value's kind.
    others: dict[int, tuple[Event, list[str]]] = field(default_factory=dict)
    # By record: why it was not read.
    rejected: dict[int, FormatError] = field(default_factory=dict)


class SummaryDecoder:
    """Decodes the records of one file, in order.

    The TensorFlow 1 writer names a plugin only on a tag's first value. To resume in mid-file, pass
    the earlier decoder's `tags`.
    """

    def __init__(self, tags: Iterable[Tag] = (), *, in_bulk: bool = True) -> None:
        self.tags: list[Tag] = []
        self._numbers: dict[Tag, int] = {}
        self._first_kinds: dict[str, str] = {}
        self._in_bulk = in_bulk
        for tag in tags:
            self._number_of(tag)

    def decode(self, payloads: Payloads) -> Summaries:
        found = Summaries()
        repeats = {each.first: each for each in find_repeats(payloads)} if self._in_bulk else {}
        is_parsed = np.ones(len(payloads), bool)
        for each in repeats.values():
            is_parsed[each.records[1:]] = False
        single: list[tuple[int, int, int, float, float]] = []
        blocks: list[NDArray[np.void]] = []
        for record in np.flatnonzero(is_parsed).tolist():
            alike = repeats.get(record)
            try:
                event, values = self._parse(payloads[record])
            except FormatError as error:
                records = alike.records.tolist() if alike else [record]
                found.rejected |= dict.fromkeys(records, error.with_traceback(None))
                continue
            if alike:
                blocks += (_repeated(alike, i, tag) for i, (tag, _) in enumerate(values))
            else:
                step, time = event.step, event.wall_time
                single += ((record, tag, step, time, number) for tag, number in values)
            kinds = [self.tags[tag].kind for tag, _ in values]
            if not _PLAIN_KINDS.issuperset(kinds) or event.HasField("tagged_run_metadata"):
                found.others[record] = (event, kinds)
        together = np.concatenate([np.array(single, VALUE), *blocks])
        found.values = together[np.argsort(together["record"], kind="stable")]
        return found

    def are_scalars(self, tags: Ints) -> NDArray[np.bool_]:
        return np.array([tag.kind == SCALARS for tag in self.tags], bool)[tags]

    def _parse(self, payload: bytes) -> tuple[Event, list[tuple[int, float]]]:
        try:
            event = Event.FromString(payload)
        except DecodeError:
            raise FormatError("the record is not an Event") from None
        values = event.summary.value[:]
        for value in values:
            limits.check_name(value.tag or value.node_name)
        return event, [self._read(value) for value in values]

    def _read(self, value: Any) -> tuple[int, float]:
        """Gives the number of the value's tag, and the value itself if it is a scalar."""
        name = storable(value.tag or value.node_name)
        kind, number = _KIND_OF_FIELD.get(value.WhichOneof("value")), value.simple_value
        if kind is None:
            plugin = value.metadata.plugin_data.plugin_name[: limits.MAX_NAME_LENGTH]
            kind = storable(plugin) or self._first_kinds.get(name, TENSORS)
            if kind == SCALARS and (number := _only_number(value.tensor)) is None:
                kind, number = TENSORS, 0.0
        return self._number_of(Tag(kind, name)), number

    def _number_of(self, tag: Tag) -> int:
        if tag not in self._numbers:
            if len(self.tags) >= limits.MAX_SUMMARY_TAGS:
                raise LimitError(f"the file is past the limit of {limits.MAX_SUMMARY_TAGS:,} tags")
            self._numbers[tag] = len(self.tags)
            self._first_kinds.setdefault(tag.name, tag.kind)
            self.tags.append(tag)
        return self._numbers[tag]


def _repeated(repeats: Repeats, position: int, tag: int) -> NDArray[np.void]:
    values = np.empty(len(repeats.records), VALUE)
    values["record"], values["tag"] = repeats.records, tag
    values["step"], values["wall_time"] = repeats.steps, repeats.wall_times
    values["number"] = repeats.numbers[:, position]
    return values


def _only_number(tensor: TensorProto) -> float | None:
    """The element of a tensor that has just one, and a real one."""
    if any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
        return None
    if tensor.dtype == FLOAT32 and len(tensor.tensor_content) == 4:
        return float(np.frombuffer(tensor.tensor_content, "<f4")[0])
    if describe_dtype(tensor.dtype).kind not in (Kind.FLOAT, Kind.INTEGER, Kind.BOOL):
        return None
    content = decode_tensor(tensor, max_value_bytes=8).content
    return None if content is None else float(to_array(tensor.dtype, (), content))
