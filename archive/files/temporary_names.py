"""Recognises the names that files have while they are being copied."""

import re
from posixpath import dirname

_TEMPORARY = re.compile(
    r"""
    \..+\.[A-Za-z0-9]{6}                              # rsync
    | .+\.(partial|gstmp|crdownload|part|filepart)    # rclone, gsutil, browsers, WinSCP
    | .+\.(?=[^.]*[a-f])(?=[^.]*[A-F])[0-9a-fA-F]{8}  # aws s3; in one case, it may be a commit
    | \.azDownload-.+                                 # azcopy
    | \._.+                                           # macOS keeps a file's attributes in these
    """,
    re.VERBOSE | re.DOTALL,
)
_TEMPORARY_FOLDERS = (".~tmp~", ".rsync-partial")


def is_temporary(path: str) -> bool:
    """Whether the path alone shows that this is no finished file."""
    folder, _, name = path.rpartition("/")
    return bool(_TEMPORARY.fullmatch(name)) or folder.rpartition("/")[2] in _TEMPORARY_FOLDERS


def final_names(name: str) -> set[str]:
    """What a file may be called once it is whole, if `name` is one that any tool made up for it."""
    names = set()
    for start in {name, name.removeprefix(".")}:
        names |= {start[: dot.start()] for dot in re.finditer(r"(?=_?\.)", start)}
    return names


def is_better_name(name: str, path: str, stored_name: str, stored_path: str) -> bool:
    """Prefers a final name to a temporary one. Of copies in one folder, it prefers one with a
    number, as step_9.pb to latest.pb, and then the first by name, in whatever order they came."""
    if name in final_names(stored_name):
        return True
    if stored_name in final_names(name) or dirname(path) != dirname(stored_path):
        return False
    ranks = [(not any(map(str.isdecimal, each)), each) for each in (name, stored_name)]
    return ranks[0] < ranks[1]
