"""Which log folder a file belongs to, and what the names of files and folders say."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from archive.files.listing import InputFile

# The folders that TensorFlow and Keras make inside the one that the user chose.
_GENERIC_ENDING = re.compile(r"(/(events|train|validation|plugins/profile(/[^/]+)?))+$")
_EVALUATION = re.compile(r"eval.*|validation.*|val|valid|dev|test|testing", re.IGNORECASE)
_WRITER = re.compile(r"tfevents\.\d+\.(.+\.\d+)\.\d+(\.v2)?$")
# A file of the first size has only its header, and one from add_hparams is below the second.
_HEADER_BYTES, _TRIAL_BYTES = 100, 1 << 14

_CAPTURE_FOLDER = re.compile(r"(\d{4})[-_](\d\d)[-_](\d\d)[-_](\d\d)[-_](\d\d)[-_](\d\d)")
_CAPTURE_MARKER = re.compile(r"tfevents\.(\d{1,11})\..*profile-empty$")
_ZONE_SECONDS, _MOST_ZONE_SECONDS, _MARKER_SLACK_SECONDS = 900, 14 * 3600, 5


def log_folder(folder: str) -> str:
    return _GENERIC_ENDING.sub("", folder) or folder


def is_evaluation(split: str | None) -> bool:
    return _EVALUATION.fullmatch((split or "").rpartition("/")[2]) is not None


def writer_of(file_name: str) -> str | None:
    """The host and process that wrote an event file, if its name gives them."""
    match = _WRITER.search(file_name)
    return match[1] if match else None


def enclosing_folders(event_files: Mapping[str, Sequence[InputFile]]) -> dict[str, str]:
    """Finds the log folders that are only a side of the one around them, and gives that for each.

    `event_files` are those of each log folder.
    """
    enclosing = {}
    for folder, files in event_files.items():
        parent, _, name = folder.rpartition("/")
        outer = event_files.get(log_folder(parent), ())
        is_flat = all(each.path == f"{folder}/{each.name}" for each in files)
        if outer and is_flat and (is_evaluation(name) or _is_side(files, outer)):
            enclosing[folder] = log_folder(parent)
    for folder in sorted(enclosing):
        enclosing[folder] = enclosing.get(enclosing[folder], enclosing[folder])
    return enclosing


def _is_side(files: Sequence[InputFile], outer: Sequence[InputFile]) -> bool:
    """Whether the process of a training wrote this folder too, and not as a trial of a sweep."""
    by_writer = defaultdict(list)
    for each in outer:
        by_writer[writer_of(each.name)].append(each)
    for file in files:
        for each in by_writer[writer] if (writer := writer_of(file.name)) else ():
            if each.path.endswith(f"/train/{each.name}"):
                return True
            # PyTorch makes a folder for each curve of add_scalars, and for each add_hparams.
            # Where nothing else was logged, each of the latter is a trial.
            if not each.name.endswith(".v2") and (each.size > _HEADER_BYTES or not _is_trial(file)):
                return True
    return False


def _is_trial(file: InputFile) -> bool:
    with suppress(OSError):  # Reading the file reports that.
        return file.size <= _TRIAL_BYTES and b"_hparams_/" in file.head(_TRIAL_BYTES)
    return False


def time_in_folder_name(folder: str, zone_seconds: float = 0) -> float | None:
    """When a capture was saved, by the name of its folder, which is in local time."""
    if match := _CAPTURE_FOLDER.fullmatch(folder.rpartition("/")[2]):
        with suppress(ValueError):
            local = datetime.strptime(" ".join(match.groups()), "%Y %m %d %H %M %S")
            return local.replace(tzinfo=UTC).timestamp() - zone_seconds
    return None


def time_zone_of(paths: Iterable[str]) -> float | None:
    """How many seconds ahead of UTC the names of a log folder's captures are, if its files tell.

    With its first capture, TensorFlow writes an empty event file that is named by the Unix time.
    """
    paths = list(paths)
    markers = [int(match[1]) for path in paths if (match := _CAPTURE_MARKER.search(path))]
    saved = {time_in_folder_name(path.rpartition("/")[0]) for path in paths}
    zones = (zone_between(at, marker) for at in sorted(filter(None, saved)) for marker in markers)
    return next((zone for zone in zones if zone is not None), None)


def zone_between(local_time: float, unix_time: float) -> float | None:
    """The time zone, in seconds ahead of UTC, in which the two are one moment, if there is one."""
    offset = local_time - unix_time
    zone = round(offset / _ZONE_SECONDS) * _ZONE_SECONDS
    is_zone = abs(offset - zone) <= _MARKER_SLACK_SECONDS and abs(zone) <= _MOST_ZONE_SECONDS
    return zone if is_zone else None
