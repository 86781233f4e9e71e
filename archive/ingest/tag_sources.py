"""Tags that come from a log folder's path, or from a small file in it."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from archive.analysis.runs.names import check_tag
from archive.errors import UsageError
from archive.formats.errors import FormatError
from archive.formats.text import storable

# In lower case, though any case is recognised.
TAG_FILE_NAMES = ("tfarchive-tags.txt", "tfarchive-tags.json")
MAX_TAG_FILE_BYTES = 64 << 10

_PATTERN_PIECE = re.compile(r"\{([^{}/]*)\}|(/\*\*(?=/|$))|(\*)|(.)", re.DOTALL)
# A comment needs a space before it. Where a value would begin it needs one after it too, since
# #ff0000 is a colour. Neither configparser, shlex nor dotenv keeps both quotes and backslashes.
_VALUE = re.compile(
    r"""\s+\#+\s.* | \s* (?: (["'])(?P<quoted>.*?)\1 (?:\s*\#.*)? | (?P<bare>.*?) (?:\s+\#.*)? )""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class PathPattern:
    regex: re.Pattern[str]
    # The tag that each group of the regex fills.
    keys: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """A template such as `{series}/seed-{seed}`, or a regular expression with named groups."""
        if "(?P<" in text:
            try:
                regex = re.compile(text)
            except re.error as error:
                raise UsageError(f"The pattern {text!r} is not valid: {error}.") from None
            pattern = cls(regex, {name: name for name in regex.groupindex})
        else:
            pattern = cls(*_compile_template(text))
        if not pattern.keys:
            raise UsageError(f"The pattern {text!r} names no tag, as {{series}}/{{seed}} does.")
        for key in pattern.keys.values():
            check_tag(key, "")
        return pattern

    def tags_of(self, folder: str) -> dict[str, str] | None:
        """None if the path does not match."""
        match = self.regex.search(storable(folder))
        return match and {key: match[group] for group, key in self.keys.items() if match[group]}


def _compile_template(template: str) -> tuple[re.Pattern[str], dict[str, str]]:
    keys: dict[str, str] = {}

    def translate(piece: re.Match[str]) -> str:
        key, any_folders, star, literal = piece.groups()
        if literal in ("{", "}"):
            raise UsageError(f"The pattern {template!r} has a brace without its partner.")
        if key is None:
            return "(?:/[^/]*)*" if any_folders else "[^/]*" if star else re.escape(literal)
        if key.strip() in keys.values():
            raise UsageError(f"The pattern {template!r} names the tag {key!r} twice.")
        group = f"part{len(keys)}"
        keys[group] = key.strip()
        return f"(?P<{group}>[^/]+?)"

    is_absolute = template.startswith("/") or "://" in template
    whole = template.rstrip("/") if is_absolute else "/" + template.removeprefix("./").rstrip("/")
    body = _PATTERN_PIECE.sub(translate, whole)
    return re.compile(("^" if is_absolute else "") + body + r"\Z"), keys


def parse_tag_file(content: bytes, with_comments: bool = False) -> dict[str, str]:
    """Reads KEY=VALUE lines, or one JSON object of plain values. Raises FormatError.

    `with_comments` gives the values as release 0.1 stored them.
    """
    if len(content) > MAX_TAG_FILE_BYTES:
        raise FormatError(f"it is larger than {MAX_TAG_FILE_BYTES >> 10} KiB")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise FormatError("its text is neither UTF-8 nor UTF-16; save it as UTF-8") from None
    is_json = text.lstrip().startswith(("{", "["))
    return _checked(_json_pairs(text) if is_json else _line_pairs(text, with_comments))


def _checked(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for key, value in pairs:
        try:
            check_tag(key, value)
        except UsageError as error:
            raise FormatError(str(error).rstrip(".")) from None
        if tags.setdefault(key, value) != value:
            raise FormatError(f"it gives the tag {key!r} twice, with different values")
    return tags


def _line_pairs(text: str, with_comments: bool) -> Iterator[tuple[str, str]]:
    for number, raw in enumerate(text.splitlines(), 1):
        # Files that were joined with `cat` keep their byte order marks.
        line = raw.lstrip("\ufeff").strip()
        if not line or line.startswith(("#", ";")):
            continue
        key, equals, rest = line.partition("=")
        value = _VALUE.fullmatch(rest)
        if not key or not equals or not value or re.search(r"\s#", key):
            raise FormatError(f"line {number} is not KEY=VALUE: {line[:60]!r}")
        whole = re.sub(r"""^(["'])(.*)\1$""", r"\2", rest.strip())
        yield key.strip(), whole if with_comments else value["quoted"] or value["bare"] or ""


def _json_pairs(text: str) -> Iterator[tuple[str, str]]:
    try:
        # Numbers stay as they were spelt, and a repeated key stays visible.
        pairs = json.loads(
            text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=tuple
        )
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid JSON ({error})") from None
    if not isinstance(pairs, tuple):
        raise FormatError("it holds a JSON array, not an object")
    for key, value in pairs:
        if isinstance(value, tuple | list):
            raise FormatError(f"the value of {key!r} is not text, a number or a boolean")
        if value is not None:
            yield key, value if isinstance(value, str) else json.dumps(value)
