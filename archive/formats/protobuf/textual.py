"""Recognises and parses messages saved in protobuf's text format or as JSON."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, EncodeError

from archive.formats.errors import FormatError, UnfinishedError
from archive.formats.limits import MAX_NESTING
from archive.formats.protobuf.dialects import STRING_OR_COMMENT, adapt_json_object, adapt_text
from archive.formats.protobuf.messages import message_class
from archive.formats.protobuf.unframed import nested_too_deeply

_TOKEN = re.compile(STRING_OR_COMMENT + r"|\w+|[{}<>:]")
_JSON_STRING_START = re.compile(r'\s*("(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)')
_JSON_CUT_TOKEN = re.compile(r"[\w.+\-\\]*\s*\Z")


def begins_like(message_type: Any, head: bytes) -> bool:
    """Whether one of the message's own fields is there, and holds one of its own in turn."""
    text = _with_plain_newlines(head.decode(json.detect_encoding(head), "replace"))
    while quoted := _JSON_STRING_START.match(text):
        text = json.loads(quoted[1] + '"')
    is_json = text.lstrip().startswith("{")
    fields = _fields_by_key(message_type.DESCRIPTOR)
    for outer, inner in _two_outermost_keys(text, is_json):
        field = fields.get(outer[0].strip('"'))
        if field is None or field.name == "session_metadata":
            continue
        if inner in _fields_by_key(field.message_type):
            return is_json or _is_text_format(text[: outer.start()])
    return False


def parse(message_type: Any, data: bytes) -> Any:
    """Parses text or JSON, dropping fields and enum values that a newer TensorFlow has added."""
    text = _decode(data)
    while text.lstrip().startswith('"'):
        text = _load_json(text)
    message = message_type()
    if text.lstrip().startswith("{"):
        _parse_json(text, message)
    else:
        _parse_text(text, message)
    try:
        # The binary parser counts the nesting, so every form has the same limit.
        return message_type.FromString(message.SerializeToString())
    except (DecodeError, EncodeError, ValueError):
        raise nested_too_deeply() from None


def _fields_by_key(descriptor: Any) -> dict[str, Any]:
    return {key: field for field in descriptor.fields for key in (field.name, field.json_name)}


def _two_outermost_keys(text: str, is_json: bool) -> Iterator[tuple[re.Match[str], str]]:
    """Yields each key of the second level, with the key that it is under."""
    depth = -1 if is_json else 0
    outer = word = None
    for token in _TOKEN.finditer(text):
        symbol = token[0]
        if symbol in ("{", "<", ":"):
            if word and depth == 0:
                outer = word
            elif word and outer and depth == 1:
                yield outer, word[0].strip('"')
            word = None
            depth += symbol != ":"
        elif symbol in ("}", ">"):
            word = None
            depth -= 1
            if depth < 0:
                return
        elif not symbol.startswith("#"):
            word = token


def _is_text_format(text: str) -> bool:
    """Tells protobuf's text format from the prose of a log that goes on to print a message."""
    try:
        text_format.Parse(text, message_class("SourceMetadata")(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError):
        return False
    return True


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        # Not final: a file cut inside a character is unfinished, as its parser will find.
        return _with_plain_newlines(codecs.getincrementaldecoder(encoding)().decode(data))
    except UnicodeDecodeError as error:
        raise FormatError(
            f"the text is not valid {error.encoding.upper()} at byte {error.start:,}"
        ) from None


def _parse_text(text: str, message: Any) -> None:
    text = adapt_text(text)
    try:
        text_format.Parse(text, message, allow_unknown_field=True)
    except (text_format.ParseError, ValueError) as error:
        line = error.GetLine() if isinstance(error, text_format.ParseError) else None
        last_line = text.rstrip().count("\n") + 1
        if (line is None or line >= last_line) and not _is_closed(text):
            raise UnfinishedError(f"the text ends early, in line {last_line:,}") from None
        raise FormatError(f"the text is damaged ({_briefly(error)})") from None


def _is_closed(text: str) -> bool:
    bare = re.sub(STRING_OR_COMMENT, "", text).rstrip()
    is_balanced = bare.count("{") + bare.count("<") <= bare.count("}") + bare.count(">")
    return is_balanced and not re.search(r"[}>]\s*\w+\s*:?\Z", bare[-200:])


def _load_json(text: str) -> Any:
    try:
        # Python writes NaN and Infinity bare, and protobuf wants the same words as strings.
        return json.loads(text, object_hook=adapt_json_object, parse_constant=str)
    except json.JSONDecodeError as error:
        is_cut = error.msg.startswith("Unterminated") or _JSON_CUT_TOKEN.match(text, error.pos)
        if is_cut and error.msg != "Extra data":
            raise UnfinishedError(f"the JSON ends early, in line {error.lineno:,}") from None
        raise FormatError(f"the JSON is damaged ({error})") from None
    except ValueError as error:
        raise FormatError(f"the JSON is damaged ({_briefly(error)})") from None


def _parse_json(text: str, message: Any) -> None:
    document = _load_json(text)
    try:
        json_format.ParseDict(
            document, message, ignore_unknown_fields=True, max_recursion_depth=MAX_NESTING
        )
    except (json_format.ParseError, ValueError, TypeError, OverflowError, SystemError) as error:
        # SystemError is how protobuf's C code refuses a key with half a surrogate pair in it.
        if "Message too deep" in str(error):
            raise nested_too_deeply() from None
        name = message.DESCRIPTOR.name
        raise FormatError(f"the JSON is not a valid {name} ({_briefly(error)})") from None


def _briefly(error: Exception) -> str:
    """Shortens a parser's error, which can quote the whole file and ends with the cause."""
    reason = " ".join(str(error).split()).rstrip(".")
    reason = re.sub(r"Failed to parse (\w+) field: ", r"\1: ", reason)
    return reason if len(reason) <= 200 else f"{reason[:60]} ... {reason[-135:]}"
