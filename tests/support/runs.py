"""Runs without any data, for tests of names, tags and dates."""

from archive.db.partitions import ensure_partitions


def add_run(connection, name, *, started_at=None, tags=None):
    (run_id,) = connection.execute(
        "INSERT INTO runs (name, started_at, location, is_settled) VALUES (%s, %s, '/logs', true)"
        " RETURNING run_id",
        [name, started_at],
    ).fetchone()
    connection.execute("INSERT INTO run_totals (run_id) VALUES (%s)", [run_id])
    for key, value in (tags or {}).items():
        connection.execute("INSERT INTO run_tags VALUES (%s, %s, %s)", [run_id, key, value])
    ensure_partitions(connection, run_id)
    return run_id
