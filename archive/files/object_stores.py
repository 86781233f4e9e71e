"""S3 and Google Cloud Storage, through fsspec: listings, ranged reads and what can go wrong."""

import errno
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, ClassVar

from archive.errors import ArchiveError, UnavailableError, UsageError, missing_package
from archive.files.redaction import without_credentials

_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://(?P<bucket>[^/]*)(?P<key>.*)", re.DOTALL)
_BUCKET = re.compile(r"[A-Za-z0-9._-]+")
_QUERY = re.compile(r"\?[\w-]+=[^\s\"']*")
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

# botocore repeats a request that fails, but not one whose answer breaks off.
_WAITS_AFTER_BROKEN_ANSWER_SECONDS = (0.1, 0.5, 2)


class ReplacedError(FileNotFoundError):
    """The version that was listed is gone. The next listing has its successor."""

    def __init__(self, *_: object) -> None:
        super().__init__(errno.ENOENT, "it was replaced while it was being read")


class UnreadableObjectError(OSError):
    """The store works, but cannot hand out this one object."""


@dataclass(frozen=True, slots=True)
class StoredObject:
    url: str
    size: int
    # S3's entity tag, or Google's generation.
    version: str


def is_url(location: str) -> bool:
    return _URL.fullmatch(location) is not None


def store_at(url: str) -> "ObjectStore":
    """The store of a URL that the user gave. An error omits the URL, which may hold a secret."""
    match = _URL.fullmatch(url)
    if match is None or match["scheme"] not in _STORES:
        scheme = url.partition(":")[0]
        raise UsageError(f"{scheme}:// is not supported: give a path, or an s3:// or gs:// URL.")
    if not _BUCKET.fullmatch(match["bucket"]) or _QUERY.search(url):
        raise UsageError(
            f"Write the URL as {match['scheme']}://BUCKET/PREFIX, with no credentials or options:"
            " those come from the environment."
        )
    return store_of(url)


def store_of(url: str) -> "ObjectStore":
    """The store of a URL that came from a listing, and so needs no checking."""
    return _store(url.partition(":")[0], os.getpid())


def forget_stores() -> None:
    """Drops the clients, so that the next request looks up its credentials and endpoint anew."""
    _store.cache_clear()


@cache
def _store(scheme: str, _process: int) -> "ObjectStore":
    return _STORES[scheme](scheme)


class ObjectStore(ABC):
    _package: ClassVar[str]
    _version_field: ClassVar[str]
    _options: ClassVar[dict[str, Any]] = {}

    def __init__(self, scheme: str) -> None:
        if find_spec(self._package) is None:
            raise missing_package(f"{scheme}://", self._package)
        import fsspec  # type: ignore[import-untyped]

        self._scheme = scheme
        try:
            self.files = fsspec.filesystem(
                scheme, skip_instance_cache=True, use_listings_cache=False, **self._options
            )
        except Exception as error:
            raise unavailable(f"{scheme}://", error) from None

    def objects(self, url: str, *, at_any_depth: bool) -> list[StoredObject]:
        """Lists the objects under the URL, or the one at it. Empty without such a bucket."""
        method = self.files.find if at_any_depth else self.files.ls
        try:
            with _outages(url, (FileNotFoundError,)):
                listing = method(url.partition("://")[2], detail=True)
        except FileNotFoundError:
            return []
        return [
            StoredObject(f"{self._scheme}://{e['name']}", e["size"], str(e[self._version_field]))
            for e in (listing.values() if isinstance(listing, dict) else listing)
            # Consoles, and TensorFlow itself, mark a folder with an empty object.
            if e["type"] == "file" and not e["name"].endswith("/")
        ]

    def read(self, stored: StoredObject, start: int, end: int) -> bytes:
        """Reads bytes of exactly the listed version.

        Raises UnavailableError for the store's failures, and OSError for the object's. A
        PermissionError can be either.
        """
        with _outages(stored.url, (FileNotFoundError, PermissionError, UnreadableObjectError)):
            data = self._read(stored.url.partition("://")[2], stored.version, start, end)
        if len(data) != end - start:
            sent = f"the store sent {len(data):,} bytes for a range of {end - start:,}"
            raise UnreadableObjectError(errno.EIO, sent)
        return data

    @abstractmethod
    def _read(self, path: str, version: str, start: int, end: int) -> bytes: ...


class _S3(ObjectStore):
    _package, _version_field = "s3fs", "ETag"

    def _read(self, path: str, version: str, start: int, end: int) -> bytes:
        from fsspec.asyn import sync  # type: ignore[import-untyped]

        waits = iter(_WAITS_AFTER_BROKEN_ANSWER_SECONDS)
        while True:
            answer = sync(self.files.loop, self._request, path, version, start, end)
            try:
                return bytes(sync(self.files.loop, _body_of, answer, version))
            except ReplacedError:
                raise
            except Exception:
                if (wait := next(waits, None)) is None:
                    raise
                time.sleep(wait)

    async def _request(self, path: str, version: str, start: int, end: int) -> Any:
        """Asks for a range of one version. s3fs's own files would read the current one."""
        bucket, _, key = path.partition("/")
        try:
            return await self.files._call_s3(
                "get_object",
                Bucket=bucket,
                Key=key,
                Range=f"bytes={start}-{end - 1}",
                IfMatch=version,
            )
        except OSError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if code in ("PreconditionFailed", "412", "InvalidRange", "416"):
                raise ReplacedError from None
            if code == "InvalidObjectState":
                raise UnreadableObjectError(errno.EIO, "it is in cold storage") from None
            if isinstance(error, PermissionError) and code not in ("AccessDenied", "403"):
                raise unavailable(f"{self._scheme}://{path}", error) from None
            raise


async def _body_of(answer: Any, version: str) -> Any:
    try:
        # Not every store that speaks S3 heeds If-Match.
        if answer.get("ETag", version).removeprefix("W/").strip('"') != version.strip('"'):
            raise ReplacedError
        return await answer["Body"].read()
    finally:
        answer["Body"].close()


class _GoogleCloud(ObjectStore):
    _package, _version_field = "gcsfs", "generation"
    _options: ClassVar[dict[str, Any]] = {"version_aware": True}

    def _read(self, path: str, version: str, start: int, end: int) -> bytes:
        try:
            return bytes(self.files.cat_file(f"{path}#{version}", start=start, end=end))
        except FileNotFoundError:
            raise ReplacedError from None
        except OSError as error:
            if str(error).startswith("Forbidden"):
                raise PermissionError(errno.EACCES, "Access is forbidden") from None
            raise


_STORES: dict[str, type[ObjectStore]] = {
    "s3": _S3,
    "s3a": _S3,
    "gs": _GoogleCloud,
    "gcs": _GoogleCloud,
}


@contextmanager
def _outages(url: str, passing: tuple[type[Exception], ...]) -> Iterator[None]:
    """Turns all other errors into outages, since those under fsspec have no common base."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (ArchiveError, MemoryError, *passing)):
            raise
        raise unavailable(url, error) from None


def unavailable(url: str, error: Exception) -> UnavailableError:
    """Makes the error for an outage, and drops the clients so that new credentials are used."""
    forget_stores()
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    for variable in _SECRET_VARIABLES:
        if len(secret := os.environ.get(variable, "").strip()) >= 8:
            cause = cause.replace(secret, "...")
    cause = " ".join(_QUERY.sub("", without_credentials(cause)).split()).rstrip(".")
    if isinstance(error, PermissionError):
        return UnavailableError(f"The object store refused the credentials for {url}: {cause}.")
    return UnavailableError(f"The object store is unavailable for {url}: {cause}.")
