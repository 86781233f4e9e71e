"""Reads a script's arguments as parameters, and leaves out those that may be secrets."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import count

from archive.files.redaction import without_credentials

_OPTION = re.compile(r"--?(?P<name>[A-Za-z][\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)
# As Hydra and Sacred take them.
_ASSIGNMENT = re.compile(r"\+{0,2}(?P<name>[A-Za-z_][\w./-]*)=(?P<value>[^=].*|)", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SECRET_NAME = re.compile(
    r"pass(w|phrase|code)|secret|credential|apikey|accesskey|privatekey|webhook|bearer|cookie"
    r"|(^|_)(pass|pwd?|pin|otp|auth|authorization|creds?|dsn|sas|jwt|pat)(_|$)"
    r"|(key|token)(_(id|value|string))?$"
)
# Under these names only a number is kept, as in --key_dim 64 and --max_tokens 512.
_DOUBTFUL_NAME = re.compile(r"^[pk]$|(key|token|pass|pwd|auth)s?\d*(_|$)")
_USER_NAME = re.compile(r"^u$|user|login")
# The usual forms of keys: known prefixes, web tokens, and long runs of mixed letters and digits.
_SECRET_VALUE = re.compile(
    r"\b(sk|pk|rk|hf|gh[pousr]|github_pat|glpat|xox[a-z])[-_][\w-]{8,}|\b(AKIA|ASIA)[0-9A-Z]{16}"
    r"|\beyJ[\w-]{8,}\.|-----BEGIN|(?i:\b(bearer|basic) \S)|://hooks\.|/webhooks?/"
    r"|(?=[A-Za-z+]*\d)(?=[\d+]*[A-Za-z])[A-Za-z\d+]{24,}"
    r"|\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b|^[^\s/:]+:[^\s/]+@"
)
_NAME_WITHIN = re.compile(r"""([\w.-]+)["']?\s*[=:]""")
# The values within an argument that is a URL, a list of settings or JSON.
_VALUE_WITHIN = re.compile(r"""[=:]\s*["']?([^\s"'=:;,&@/]+)""")
# Anything shorter would also be found in ordinary words and numbers.
_SHORTEST_SECRET = 4
_MOST_PARAMETERS, _LONGEST_VALUE = 200, 500

Value = str | float | bool


def parameters_of(arguments: Sequence[str]) -> dict[str, Value]:
    """Names each argument: `--lr 0.1` and `lr=0.1` are lr, and the first bare word is arg1."""
    given: dict[str, list[str]] = {}
    for name, values in _named(arguments):
        if not _is_secret(name, values):
            given.setdefault(name, []).extend(values)
    return {name: _value(values) for name, values in list(given.items())[:_MOST_PARAMETERS]}


def without_secrets(text: str, arguments: Sequence[str]) -> str:
    """Masks what the text, such as an exception's message, quotes of the arguments' secrets."""
    secrets: set[str] = set()
    for name, values in _named(arguments):
        for value in values:
            if _is_secret(name, values):
                secrets.update([value, *_VALUE_WITHIN.findall(value)])
            else:
                shown = without_credentials(value)
                secrets.update(each for each in _VALUE_WITHIN.findall(value) if each not in shown)
    text = without_credentials(text)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    return text


def _named(arguments: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    words, positions = list(arguments), count(1)
    while words:
        word = words.pop(0)
        if re.fullmatch(r"-p\w{4,}", word):  # As MySQL takes a password.
            yield "password", [word[2:]]
        elif found := _OPTION.fullmatch(word) or _ASSIGNMENT.fullmatch(word):
            name, values = found["name"], [] if found["value"] is None else [found["value"]]
            if not values and words and _is_secret(name, ["x"]) and not words[0].startswith("--"):
                values.append(words.pop(0))  # A secret may well begin with a hyphen.
            while found["value"] is None and words and not _OPTION.fullmatch(words[0]):
                if words[0] == "--" or (values and _ASSIGNMENT.fullmatch(words[0])):
                    break
                values.append(words.pop(0))
            yield name, values
        elif words and not words[0].startswith("--") and _SECRET_NAME.search(_in_words(word)):
            yield word, [words.pop(0)]  # As in DB.PASSWORD hunter2.
        elif word != "--":
            yield f"arg{next(positions)}", [word]


def _in_words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_secret(name: str, values: Sequence[str]) -> bool:
    text = without_credentials(" ".join(values))
    if _SECRET_VALUE.search(name) or _SECRET_VALUE.search(text):
        return True
    if _DOUBTFUL_NAME.search(_in_words(name)) and not all(map(_NUMBER.fullmatch, values)):
        return True
    if _USER_NAME.search(name.lower()) and ":" in text:
        return True
    # A value can name the one after it, as in --set password hunter2.
    names = [name, *_NAME_WITHIN.findall(text), *values[:-1]]
    return bool(values) and any(_SECRET_NAME.search(_in_words(each)) for each in names)


def _value(values: Sequence[str]) -> Value:
    text = without_credentials(" ".join(values))
    if not values:
        return True
    if _NUMBER.fullmatch(text) and len(text) < 16 and math.isfinite(float(text)):
        return float(text)
    return text[:_LONGEST_VALUE].encode(errors="replace").decode()
