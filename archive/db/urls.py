"""Reads the database addresses that users give, and writes them back without their secrets."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from archive.errors import UsageError

_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_SECRETS = (
    "password",
    "sslpassword",
    "oauth_client_secret",
    "scram_client_key",
    "scram_server_key",
)
_MALFORMED = (
    "The database URL is not of the form postgresql://user:password@host:port/database"
    " (in a password, write @ as %40, / as %2F, & as %26 and % as %25)."
)


def parse_url(url: str) -> dict[str, str]:
    """Gives libpq's parameters for a URL or a `key=value` string.

    The error never quotes the input: in a malformed URL, any part may be the password.
    """
    url = url.strip()
    if scheme := _SCHEME.match(url):
        rest = url[scheme.end() :]
        if _has_stray_at_sign(rest):
            raise UsageError(_MALFORMED)
        url = f"postgresql://{rest}"
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.ProgrammingError, UnicodeError):
        raise UsageError(_MALFORMED) from None
    if not re.fullmatch(r"[0-9,]*", parameters.get("port", "")):
        raise UsageError(_MALFORMED)
    return parameters


def _has_stray_at_sign(address: str) -> bool:
    """Whether libpq would take a piece of the password for the user, host or database."""
    authority, _, path = address.partition("/")
    credentials, at_sign, host = authority.partition("@")
    if at_sign and ("@" in host.partition("=")[0] or "?" in credentials.partition(":")[0]):
        return True
    return "@" in path.partition("?")[0] or bool(at_sign and "password=" in credentials)


def without_secrets(parameters: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in parameters.items() if key not in _SECRETS}


def format_url(parameters: Mapping[str, str]) -> str:
    """Writes a URL that psql and SQLAlchemy both accept."""
    rest = dict(parameters)
    user = f"{quote(rest.pop('user'), safe='')}@" if "user" in rest else ""
    database = quote(rest.pop("dbname", ""), safe="")
    host = ""
    if re.fullmatch(r"[\w.-]+", rest.get("host", ""), re.ASCII):
        host = rest.pop("host")
        if rest.get("port", "").isdigit():
            host += f":{rest.pop('port')}"
    query = urlencode(sorted(rest.items()), safe="/", quote_via=quote)
    return f"postgresql://{user}{host}/{database}" + (f"?{query}" if query else "")
