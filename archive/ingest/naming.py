"""Which folder a run belongs to, and what it is called."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from archive.analysis.runs.names import is_reference
from archive.formats.text import storable
from archive.ingest.renaming import MAX_UNDATED_LENGTH

# The folders that TensorFlow and Keras make inside the one that the user chose.
_GENERIC_ENDING = re.compile(r"(/(events|train|validation|plugins/profile(/[^/]+)?))+$")


def log_folder(folder: str) -> str:
    return _GENERIC_ENDING.sub("", folder) or folder


def name_folders(folders: Collection[str], chosen: str | None) -> dict[str, str]:
    """Names each log folder by the shortest ending of its path that no other has."""
    if chosen is not None and len(folders) == 1:
        return dict.fromkeys(folders, chosen)
    endings = {folder: _endings(folder) for folder in folders}
    uses = Counter(ending for each in endings.values() for ending in each)
    names = {}
    for folder, candidates in endings.items():
        usable = (each for each in candidates if uses[each] == 1 and not is_reference(each))
        name = next(usable, "/" + candidates[-1])
        names[folder] = (name if chosen is None else f"{chosen}/{name}")[-MAX_UNDATED_LENGTH:]
    return names


def _endings(folder: str) -> list[str]:
    printable = "".join("_" if unicodedata.category(c) == "Cc" else c for c in storable(folder))
    parts = [part for part in printable.split("/") if part.strip()] or ["run"]
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]
