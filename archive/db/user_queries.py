"""The user's own SQL, which may read and nothing else.

Three guards hold together. The statement goes by the extended protocol, which carries just one, so
no COMMIT can precede it. It is wrapped in DECLARE CURSOR, whose grammar admits only a query. And it
runs in a read-only transaction that is always rolled back, with any setting that it changed.
"""

import re

import psycopg
from psycopg import errors

from archive.db.client import Client, Params, check_page, column_names, fetch_page
from archive.db.database import Connection
from archive.db.failures import reason, time_limit
from archive.db.rows import Rows
from archive.errors import UsageError

_FIRST_WORD = re.compile(r"(?:[\s;]|--[^\n]*|/\*.*?\*/)*+(\w*)", re.DOTALL)
# This list only chooses the message. The guards do not depend on it.
_OTHER_COMMANDS = re.compile(
    "abort|alter|analyze|begin|call|checkpoint|cluster|comment|commit|copy|create|declare|delete"
    "|discard|do|drop|end|execute|grant|insert|listen|load|lock|merge|notify|prepare|refresh"
    "|reindex|reset|revoke|rollback|set|start|truncate|update|vacuum"
)
_ONLY_READS = "Only a query can run here (SELECT, WITH, VALUES, TABLE, EXPLAIN or SHOW)"
_CURSOR_PREFIX = 'DECLARE "page" NO SCROLL CURSOR FOR '


def run_user_query(
    db: Client, query: str, params: Params = None, *, limit: int | None = None, offset: int = 0
) -> Rows:
    """Runs one read-only query. `params` fill its `%s` or `%(name)s` placeholders."""
    check_page(limit, offset)
    start = _FIRST_WORD.match(query)
    assert start is not None
    command = start[1].lower()
    if start.start(1) == len(query):
        raise UsageError("The query is empty.")
    if "\0" in query:
        raise UsageError("The query holds a NUL character, so it is not SQL text.")
    if _OTHER_COMMANDS.fullmatch(command):
        raise UsageError(f"{_ONLY_READS}, not {command.upper()}: this is read-only.")
    is_report = command in ("explain", "show")
    with db.connected() as connection, connection.transaction(force_rollback=True):
        connection.execute("SET TRANSACTION READ ONLY; SET LOCAL cursor_tuple_fraction = 1")
        try:
            if is_report:
                return _fetch_report(connection, query, params, limit, offset)
            return fetch_page(connection, query, params, limit, offset)
        except psycopg.Error as error:
            if _is_outage(error) or time_limit(error):
                raise
            skipped = 0 if is_report else len(_CURSOR_PREFIX)
            raise UsageError(_explain(error, query, skipped)) from error


def _fetch_report(
    connection: Connection, query: str, params: Params, limit: int | None, offset: int
) -> Rows:
    """Runs EXPLAIN or SHOW, which no cursor can hold. Binary forces the extended protocol."""
    cursor = connection.execute(query, params, binary=True)
    tuples = cursor.fetchall()[offset:]
    shown = tuples[:limit]
    return Rows(column_names(cursor), shown, hidden=len(tuples) - len(shown))


def _is_outage(error: psycopg.Error) -> bool:
    lasting = errors.ObjectNotInPrerequisiteState | errors.CantChangeRuntimeParam
    return isinstance(error, psycopg.OperationalError) and not isinstance(error, lasting)


def _explain(error: psycopg.Error, query: str, skipped: int) -> str:
    cause = reason(error)
    if "multiple commands" in cause:
        return "The input holds several statements: give one query at a time."
    if isinstance(error, errors.ReadOnlySqlTransaction) or "DECLARE CURSOR" in cause:
        return f"{_ONLY_READS}, and this one would write: this is read-only."
    where = ""
    if error.diag.statement_position and "\n" in query.strip():
        before = query[: max(0, int(error.diag.statement_position) - 1 - skipped)]
        where = f" at line {len(before.split(chr(10)))}"
    hint = f" {error.diag.message_hint}" if error.diag.message_hint else ""
    return f"The query failed{where}: {cause}.{hint}"
