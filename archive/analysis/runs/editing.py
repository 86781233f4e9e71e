"""Changes a run's tags and its name."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from archive.analysis.runs.names import check_name, check_tag
from archive.analysis.runs.references import Run, RunRef, resolve, retire_name
from archive.db.client import Client
from archive.db.locks import registry_transaction
from archive.errors import UsageError


def read_tags(db: Client, run: RunRef) -> dict[str, str]:
    statement = "SELECT key, value FROM run_tags WHERE run_id = %s ORDER BY key"
    return dict(db.query(statement, [resolve(db, run).run_id]).tuples)


def set_tags(
    db: Client, run: RunRef, tags: Mapping[str, str], remove: Iterable[str]
) -> dict[str, str]:
    pairs = {key: str(value) for key, value in tags.items()}
    unwanted = [remove] if isinstance(remove, str) else list(remove)
    for key, value in pairs.items():
        check_tag(key, value)
        if key in unwanted:
            raise UsageError(f"The tag {key!r} cannot be both set and removed.")
    with db.connected() as connection, registry_transaction(connection):
        found = resolve(db, run, exact=bool(unwanted))
        connection.execute(
            "DELETE FROM run_tags WHERE run_id = %s AND key = ANY(%s::text[])",
            [found.run_id, unwanted],
        )
        connection.execute(
            "INSERT INTO run_tags (run_id, key, value)"
            " SELECT %s, * FROM unnest(%s::text[], %s::text[])"
            " ON CONFLICT (run_id, key) DO UPDATE SET value = excluded.value",
            [found.run_id, list(pairs), list(pairs.values())],
        )
        return read_tags(db, found)


def rename_run(db: Client, run: RunRef, name: str) -> Run:
    check_name(name)
    with db.connected() as connection, registry_transaction(connection):
        found = resolve(db, run)
        holder = db.value("SELECT run_id FROM runs WHERE name = %s", [name])
        if holder not in (None, found.run_id):
            raise UsageError(f"The name {name!r} is taken, by the run with the id {holder}.")
        retire_name(connection, found.name)
        connection.execute(
            "UPDATE runs SET name = %s, named_after = NULL WHERE run_id = %s", [name, found.run_id]
        )
    return replace(found, name=name)
