"""Text as the log of ingests keeps it, which every reader of the archive can see."""

import os
import re

_CREDENTIALS = re.compile(r"(?<=://)[^\s/]*:\S*@")
# As in a presigned URL.
_QUERY = re.compile(r"(://[^\s?]*)\?[\w-]+=\S*")


def logged_path(path: str) -> str:
    """One spelling for a path, wherever it was typed."""
    if "://" in path:
        return without_credentials(path).rstrip("/")
    return os.path.abspath(path)  # noqa: PTH100 - a link's own name is the one the user chose


def without_credentials(text: str) -> str:
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", text))
