"""What may name a run or a tag."""

import re
import unicodedata

from archive.errors import UsageError

# Names are indexed, and an index entry holds about 2,700 bytes.
MAX_NAME_LENGTH = 400

_REFERENCE = re.compile(r"latest(~\d+)?|\d+")


def is_reference(name: str) -> bool:
    """Whether commands would take this for an id or for `latest`."""
    return _REFERENCE.fullmatch(name) is not None


def check_name(name: str) -> None:
    _check_label("A run's name", name)
    if is_reference(name):
        raise UsageError(f"{name!r} cannot name a run: numbers and 'latest' refer to other runs.")


def check_tag(key: str, value: str) -> None:
    _check_label("A tag's key", key)
    if "=" in key:
        raise UsageError(f"A tag's key cannot contain '=': {key!r}.")
    if any(character == "\0" or unicodedata.category(character) == "Cs" for character in value):
        raise UsageError(f"The value of the tag {key!r} is not valid text.")


def _check_label(what: str, label: str) -> None:
    if not label.strip():
        raise UsageError(f"{what} cannot be empty.")
    if len(label) > MAX_NAME_LENGTH:
        raise UsageError(f"{what} can have at most {MAX_NAME_LENGTH} characters.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
        raise UsageError(f"{what} cannot contain control characters: {label!r}.")
