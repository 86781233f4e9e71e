"""The role that owns the archive, and roles that may read all of it and change nothing."""

from psycopg import sql

from archive.db.connections import Connection
from archive.errors import UsageError

# Default privileges cover what the owner makes later: partitions, and whatever an upgrade adds.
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
    WHERE defaclnamespace = to_regnamespace('tfarchive') AND defaclobjtype = 'r'
        AND granted.privilege_type = 'SELECT' AND granted.grantee NOT IN (0, defaclrole)
        AND has_schema_privilege(granted.grantee, defaclnamespace, 'USAGE')
    ORDER BY 1
"""

_OWNER_IF_MEMBER = """
    SELECT pg_get_userbyid(coalesce(relowner, nspowner))
    FROM pg_namespace AS n
    LEFT JOIN pg_class ON relnamespace = n.oid AND relname = 'alembic_version'
    WHERE nspname = 'tfarchive' AND pg_has_role(coalesce(relowner, nspowner), 'MEMBER')
"""


def grant_read(connection: Connection, role: str) -> None:
    """Grants reading. Functions run with their caller's rights, so they give no way to write."""
    if not connection.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [role]).fetchone():
        name = sql.Identifier(role).as_string(connection)
        raise UsageError(
            f"There is no role {name}: an administrator makes one with CREATE ROLE {name} LOGIN."
        )
    with connection.transaction():
        # Asked by anybody else, PostgreSQL would grant nothing and only warn.
        if not act_as_owner(connection):
            raise UsageError("Only the role that owns the archive can share it.")
        connection.execute(sql.SQL(_GRANTS).format(role=sql.Identifier(role)))
        _let_connect(connection, role)


def act_as_owner(connection: Connection) -> bool:
    """Takes on the owner's role until the transaction ends; False if that is not allowed.

    What an administrator made under their own name, the owner could not use.
    """
    owner = connection.execute(_OWNER_IF_MEMBER).fetchone()
    if owner:
        connection.execute(sql.SQL("SET LOCAL ROLE {}").format(sql.Identifier(owner[0])))
    return owner is not None


def readers(connection: Connection) -> list[str]:
    """Lists the roles that `grant_read` was called for, and that still have access."""
    return [role for (role,) in connection.execute(_READERS)]


def _let_connect(connection: Connection, role: str) -> None:
    def may_connect() -> bool:
        query = "SELECT has_database_privilege(%s, current_database(), 'CONNECT')"
        return connection.execute(query, [role]).fetchone() == (True,)

    if may_connect():
        return
    grant = sql.SQL("GRANT CONNECT ON DATABASE {} TO {}").format(
        sql.Identifier(connection.info.dbname), sql.Identifier(role)
    )
    connection.execute(grant)
    if not may_connect():
        raise UsageError(
            f"The role may not connect: ask an administrator to run {grant.as_string(connection)}."
        )
