"""The services that news goes to, through Apprise. A URL is a secret, and is never repeated."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from archive.analysis.check.news import Message
from archive.errors import UsageError, missing_package

if TYPE_CHECKING:
    from apprise import Apprise

_HTTP_STATUS = re.compile(r"\berror=(\d{3})\b")


@dataclass(frozen=True)
class Destination:
    # Its position and service, such as `URL 1 (Slack)`.
    label: str
    _service: "Apprise" = field(repr=False)

    def send(self, message: Message) -> str | None:
        """Sends the message. If that fails, it gives the reason."""
        with self._service.notify(
            message.body, message.title, notify_type="failure", body_format="text"
        ) as outcome:
            if outcome:
                return None
            # Apprise's own sentences may quote the URL, or whatever the server answered.
            status = _HTTP_STATUS.search(" ".join(entry.message for entry in outcome.logs()))
        return f"it answered with HTTP {status[1]}" if status else "it is unreachable, or refused"


def destinations(urls: str | Iterable[str]) -> list[Destination]:
    """Checks the URLs, without reaching for any. Each string may hold several, between spaces."""
    try:
        import apprise
    except ModuleNotFoundError:
        raise missing_package("Notifying", "apprise") from None

    found = []
    for position, url in enumerate(" ".join([urls] if isinstance(urls, str) else urls).split(), 1):
        try:
            service = apprise.Apprise.instantiate(url) or apprise.Apprise.instantiate(_webhook(url))
        except ValueError:
            service = None
        if service is None:
            raise UsageError(
                f"Notification URL {position} is not one that Apprise knows,"
                " such as slack://..., mailtos://... or https://HOST/PATH."
            )
        found.append(
            Destination(f"URL {position} ({service.service_name})", apprise.Apprise(service))
        )
    if not found:
        raise UsageError("The notification URL is empty.")
    return found


def _webhook(url: str) -> str:
    """Rewrites a web address that belongs to no known service as Apprise's JSON webhook."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return url
    # Apprise passes on the parameters that begin with a hyphen, and takes the rest as its own.
    query = [(f"-{key}", value) for key, value in parse_qsl(parts.query, keep_blank_values=True)]
    scheme = parts.scheme.replace("http", "json")
    return parts._replace(scheme=scheme, query=urlencode(query, quote_via=quote)).geturl()
