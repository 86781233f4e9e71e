"""Text as the log of ingests keeps it, which every reader of the archive can see."""

import os
import re

_CREDENTIALS = re.compile(r"(?<=://)[^\s/]*:\S*@")
# As in a presigned URL.
_QUERY = re.compile(r"(://[^\s?]*)\?[\w-]+=\S*")
# A URL of no store, such as a stray one for --notify, can have its secret anywhere.
_FOREIGN_URL = re.compile(r"(?!s3://|gs://)[A-Za-z][A-Za-z0-9+.-]*://")


def logged_path(path: str) -> str:
    """One spelling for a path, wherever it was typed."""
    if scheme := _FOREIGN_URL.match(path):
        return f"{scheme[0]}..."
    if "://" in path:
        return without_credentials(path).rstrip("/")
    return os.path.abspath(path)  # noqa: PTH100 - a link's own name is the one the user chose


def without_credentials(text: str) -> str:
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", text))
