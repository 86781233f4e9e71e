"""What lasts of a name, an op type or a line of code from one revision to the next."""

import re
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b

_COUNTER = re.compile(r"_\d+(?=[_/]|$)")
_DIGITS = re.compile(r"(\d{1,18})")
_KERNEL_VARIANT = re.compile(r"^_Mkl(Native)?|(?<=[a-zD])V\d$")
_GRADIENT_SCOPE = re.compile(r"(?:^|/)(?:gradient_tape|gradients)(?:_\d+)?/")
_GRADIENT_SUFFIX = re.compile(r"_grad(_\d+)?$")
_CODE_TOKEN = re.compile(
    r"""(?P<string>"[^"]*"|'[^']*')|(?P<comment>\#.*)"""
    r"|(?P<number>(?<!\w)\.?\d[\d_.]*(?:[eE][-+]?\d+)?)|\w+|\S"
)


def fingerprint(*parts: object) -> int:
    """A bigint for strings, integers, None and sequences of those. Keys are made of it."""
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest(), signed=True)


def stem(name: str) -> str:
    """Without the counters that TensorFlow adds: `dense_1/add_2` gives `dense/add`."""
    return _COUNTER.sub("", name)


def counters(name: str) -> list[int]:
    return [int(counter[1:19]) for counter in _COUNTER.findall(name)]


def natural_order(name: str) -> tuple[str, list[list[int]], str]:
    """Sorts ops of one stem as they were created: `dense/a`, `dense_2/a`, `dense_10/a`."""
    numbers = [list(map(int, _DIGITS.findall(part))) for part in name.split("/")]
    return stem(name), numbers, name


@lru_cache(maxsize=1 << 12)
def type_family(op_type: str) -> str:
    """A type without its version or counter: Add and AddV2 are one op."""
    return _KERNEL_VARIANT.sub("", stem(op_type))


def statement(line: str, *, has_numbers: bool) -> str:
    """A line without its comment and spacing. Without its numbers, it outlasts tuning."""
    left_out = ("comment",) if has_numbers else ("comment", "number")
    tokens = _CODE_TOKEN.finditer(line.lstrip("\ufeff"))
    return " ".join(t[0].replace("'", '"') for t in tokens if t.lastgroup not in left_out)


def is_gradient(name: str) -> bool:
    return _GRADIENT_SCOPE.search(name) is not None


def forward_names(gradient_name: str) -> Iterator[str]:
    """The ops or scopes that a gradient op may be named after, the narrowest first."""
    scope = _GRADIENT_SCOPE.split(gradient_name)[-1].rpartition("/")[0]
    while scope:
        yield _GRADIENT_SUFFIX.sub("", scope)
        scope = scope.rpartition("/")[0]
