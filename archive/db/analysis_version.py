"""The version of the analysis, which each run records so that it is redone when that changes."""

from archive.db.connections import Connection

# Raise it when a stage of archive/analysis gives other results than it did.
ANALYSIS_VERSION = 1

# A condition on the table runs. A pruned run lacks the rows to analyse, and keeps what it has.
IS_OUTDATED = f"(analysis_version < {ANALYSIS_VERSION} AND pruned_at IS NULL)"

# Runs of release 0.1 whose parts have no facts yet.
UNDESCRIBED_RUNS = """
    SELECT DISTINCT run_id FROM run_identities
    WHERE is_legacy AND role IS NULL AND run_id IS NOT NULL
"""

# Applied before the topics' .sql files, which use it.
VERSION_DEFINITION = (
    "the analysis version",
    b"CREATE OR REPLACE FUNCTION _analysis_version() RETURNS integer"
    b" LANGUAGE sql STABLE PARALLEL SAFE RETURN %d" % ANALYSIS_VERSION,
)


def outdated_runs(connection: Connection) -> dict[int, str]:
    """Lists the name of each run that has an older analysis, by id, newest first."""
    query = f"SELECT run_id, name FROM runs WHERE {IS_OUTDATED} ORDER BY run_id DESC"
    with connection.transaction():
        return dict(connection.execute(query, prepare=False).fetchall())


def has_runs_to_upgrade(connection: Connection) -> bool:
    with connection.transaction():
        is_undescribed = connection.execute(UNDESCRIBED_RUNS, prepare=False).rowcount
    return bool(is_undescribed or outdated_runs(connection))


def may_write(connection: Connection) -> bool:
    with connection.transaction():
        [(is_allowed,)] = connection.execute(
            "SELECT has_table_privilege('runs', 'UPDATE')"
            " AND NOT current_setting('transaction_read_only')::bool"
        )
    return bool(is_allowed)
