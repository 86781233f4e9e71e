"""Who may look: the Host check, and the token that any address but loopback needs."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field

from archive.errors import UsageError

SHORTEST_TOKEN = 16

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")


def is_loopback(host: str) -> bool:
    """No name but localhost is trusted, since whoever owns a name decides where it leads."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    """`host` is the address to bind; `allowed_hosts` are further names that requests may use."""

    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is None:
            for host in (self.host, *self.allowed_hosts):
                if not is_loopback(host):
                    raise UsageError(
                        f"Serving as {host!r} needs a token, since dumps hold source code: set"
                        " TFARCHIVE_TOKEN, for instance to the output of `openssl rand -hex 24`."
                    )
        elif len(self.token) < SHORTEST_TOKEN or not re.fullmatch("[!-~]+", self.token):
            raise UsageError(
                f"A token is at least {SHORTEST_TOKEN} ASCII characters without spaces:"
                " `openssl rand -hex 24` makes one."
            )

    def accepts_host(self, header: str) -> bool:
        """Refusing foreign names keeps a web page from reading a local server by rebinding DNS.

        A server on another address does not know its names unless it is told; its token guards it.
        """
        name = _host_name(header)
        if name is None:
            return False
        if is_loopback(name) or name in (_host_name(host) or host for host in self.allowed_hosts):
            return True
        return not is_loopback(self.host) and not self.allowed_hosts

    def is_token(self, offered: str) -> bool:
        return self.token is not None and _same(offered, self.token)

    @property
    def cookie_name(self) -> str:
        """Cookies ignore ports, so two servers on one machine need different names."""
        return f"tfarchive_{self._derived('name')[:8]}"

    @property
    def cookie_value(self) -> str:
        """What a browser keeps in place of the token."""
        return self._derived("value")

    def admits(self, authorization: str, cookie: str) -> bool:
        if self.token is None:
            return True
        scheme, _, offered = authorization.partition(" ")
        has_token = scheme.lower() == "bearer" and self.is_token(offered.strip())
        return has_token or _same(cookie, self.cookie_value)

    def _derived(self, purpose: str) -> str:
        return hmac.new((self.token or "").encode(), purpose.encode(), "sha256").hexdigest()


def _host_name(header: str) -> str | None:
    parts = _HOST_HEADER.fullmatch(header.lower())
    return parts and (parts[1] or parts[2])


def _same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode())
