"""Makes recorded bytes storable as text without hiding what they were."""


def storable(text: bytes | str) -> str:
    r"""Spells invalid UTF-8 and NUL, which PostgreSQL rejects, as `\xNN` escapes."""
    if isinstance(text, str):
        # File names carry undecodable bytes as lone surrogates.
        text = text.encode("utf-8", "surrogateescape")
    return text.decode("utf-8", "backslashreplace").replace("\0", r"\x00")
