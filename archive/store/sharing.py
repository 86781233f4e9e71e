"""Roles that may read the whole archive and change nothing."""

from typing import Any

import psycopg
from psycopg import sql

from archive.errors import UsageError

# Default privileges cover what the owner makes later, partitions above all.
_GRANTS = """
    GRANT USAGE ON SCHEMA tfarchive TO {role};
    GRANT SELECT ON ALL TABLES IN SCHEMA tfarchive TO {role};
    GRANT SELECT ON ALL SEQUENCES IN SCHEMA tfarchive TO {role};
    GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tfarchive TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA tfarchive GRANT SELECT ON TABLES TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA tfarchive GRANT SELECT ON SEQUENCES TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA tfarchive GRANT EXECUTE ON FUNCTIONS TO {role};
"""

_READERS = """
    SELECT DISTINCT pg_get_userbyid(granted.grantee)
    FROM pg_default_acl, aclexplode(defaclacl) AS granted
    WHERE defaclnamespace = 'tfarchive'::regnamespace AND defaclobjtype = 'r'
        AND granted.privilege_type = 'SELECT' AND granted.grantee NOT IN (0, defaclrole)
    ORDER BY 1
"""


def grant_read(connection: psycopg.Connection[Any], role: str) -> None:
    """Functions run with their caller's rights, so executing one gives no way to write."""
    if not connection.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [role]).fetchone():
        name = sql.Identifier(role).as_string(connection)
        raise UsageError(
            f"There is no role {name}: an administrator makes one with CREATE ROLE {name} LOGIN."
        )
    # Without this check PostgreSQL would grant nothing, and only warn.
    if not connection.execute(
        "SELECT 1 FROM pg_namespace WHERE nspname = 'tfarchive' AND pg_has_role(nspowner, 'USAGE')"
    ).fetchone():
        raise UsageError("Only the role that owns the schema tfarchive can share it.")
    with connection.transaction():
        connection.execute(sql.SQL(_GRANTS).format(role=sql.Identifier(role)))


def readers(connection: psycopg.Connection[Any]) -> list[str]:
    """The roles that `grant_read` was called for."""
    return [role for (role,) in connection.execute(_READERS)]
