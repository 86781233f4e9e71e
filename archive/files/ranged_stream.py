"""A seekable stream over a source where every request is slow, whatever its size."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from io import RawIOBase
from typing import Any

_SMALLEST_REQUEST_BYTES = 64 << 10
_LARGEST_REQUEST_BYTES = 8 << 20
# A checkpoint's fingerprint covers bytes up to two blocks behind the reader.
_LOOK_BACK_BYTES = 3 << 20
# The file's start, the place of reading, and one for a glance elsewhere.
_WINDOWS = 3


@dataclass(slots=True)
class _Window:
    start: int
    data: bytes = b""
    request_bytes: int = _SMALLEST_REQUEST_BYTES

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class RangedStream(RawIOBase):
    """Reads through a few cached windows, which grow as reading goes on in one place."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0
        self._windows: list[_Window] = []

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise ValueError("negative seek position")
        self._position = origin + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._size if size is None or size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        if end - start > _LARGEST_REQUEST_BYTES:
            data = self._fetch(start, end)
        else:
            window = self._window_over(start, end)
            data = window.data[start - window.start : end - window.start]
        self._position = end
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def _window_over(self, start: int, end: int) -> _Window:
        reaching = (each for each in self._windows if each.start <= start <= each.end)
        window = max(reaching, key=lambda each: each.end, default=_Window(start))
        if window.end < end:
            stop = min(max(end, window.end + window.request_bytes), self._size)
            kept_from = max(window.start, start - _LOOK_BACK_BYTES)
            window.data = window.data[kept_from - window.start :] + self._fetch(window.end, stop)
            window.start = kept_from
            window.request_bytes = min(window.request_bytes * 4, _LARGEST_REQUEST_BYTES)
        others = [each for each in self._windows if each is not window]
        self._windows = [window, *others][:_WINDOWS]
        return window
