"""Who may look: the Host check, the token, and the browsers that have signed in with it."""

import hashlib
import hmac
import ipaddress
import re
import secrets
import time

from archive.errors import UsageError

SHORTEST_TOKEN = 16
SIGN_IN_SECONDS = 30 * 86_400

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::([0-9]{1,5}))?")


def is_loopback(host: str) -> bool:
    """Whether this is localhost or a loopback address. Any other name could lead anywhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    """Decides which requests are answered. Without a `token`, it makes one.

    `host` is the address to bind; `allowed_hosts` are further names that requests may use.
    """

    def __init__(
        self, host: str = "127.0.0.1", token: str | None = None, allowed_hosts: tuple[str, ...] = ()
    ) -> None:
        if token is not None and not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},}}", token):
            raise UsageError(
                f"A token is at least {SHORTEST_TOKEN} ASCII characters without spaces:"
                " `openssl rand -hex 24` makes one."
            )
        self.host = host
        self.allowed_hosts = allowed_hosts
        self.token = token or secrets.token_hex(24)
        self.is_token_made = token is None
        # By the cookie's digest, so that the time of a look-up tells nothing about a cookie.
        self._expiries: dict[bytes, float] = {}

    def accepts_host(self, header: str) -> bool:
        """Whether to answer to this Host header.

        Refusing foreign names keeps a web page from reading a local server by rebinding DNS. A
        server on another address does not know its names unless it is told; its token guards it.
        """
        name = _host_name(header)
        if name is None:
            return False
        if is_loopback(name) or name in (_host_name(host) or host for host in self.allowed_hosts):
            return True
        return not is_loopback(self.host) and not self.allowed_hosts

    def is_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.strip().encode(errors="replace"), self.token.encode())

    def admits(self, authorization: str, cookie: str) -> bool:
        scheme, _, offered = authorization.partition(" ")
        has_token = scheme.lower() == "bearer" and self.is_token(offered)
        return has_token or self._expiries.get(_digest(cookie), 0) > time.time()

    def sign_in(self) -> str:
        """Returns a new cookie, which a browser keeps in place of the token."""
        now = time.time()
        self._expiries = {key: end for key, end in self._expiries.items() if end > now}
        cookie = secrets.token_hex(24)
        self._expiries[_digest(cookie)] = now + SIGN_IN_SECONDS
        return cookie

    def sign_out(self, cookie: str) -> None:
        """Makes the cookie worthless, and so every copy of it."""
        self._expiries.pop(_digest(cookie), None)


def cookie_name(host_header: str) -> str:
    """Names the cookie after the port that the browser sees, since cookies ignore ports."""
    parts = _HOST_HEADER.fullmatch(host_header.lower())
    return f"tfarchive_{parts[3]}" if parts and parts[3] else "tfarchive"


def _host_name(header: str) -> str | None:
    parts = _HOST_HEADER.fullmatch(header.lower())
    return parts and (parts[1] or parts[2])


def _digest(cookie: str) -> bytes:
    return hashlib.sha256(cookie.encode(errors="replace")).digest()
