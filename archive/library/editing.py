"""Changes to what the user controls: a run's tags, its name, and whether it is kept."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from archive.errors import UsageError
from archive.library.references import Run, RunRef, refuse_pinned, retire_name
from archive.library.retention import Retention
from archive.store.locks import registry_transaction
from archive.store.names import check_name, check_tag


class Editing(Retention):
    def tags(self, run: RunRef) -> dict[str, str]:
        statement = "SELECT key, value FROM run_tags WHERE run_id = %s ORDER BY key"
        return dict(self._query(statement, [self.resolve(run).run_id]).tuples)

    def tag(
        self, run: RunRef, tags: Mapping[str, str] | None = None, *, remove: Iterable[str] = ()
    ) -> dict[str, str]:
        """Sets and removes tags, all or none, and gives those that the run then has."""
        pairs = {key: str(value) for key, value in (tags or {}).items()}
        unwanted = [remove] if isinstance(remove, str) else list(remove)
        for key, value in pairs.items():
            check_tag(key, value)
            if key in unwanted:
                raise UsageError(f"The tag {key!r} cannot be both set and removed.")
        with self._connected() as connection, registry_transaction(connection):
            found = self.resolve(run, exact=bool(unwanted))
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
            return self.tags(found)

    def rename(self, run: RunRef, name: str) -> Run:
        check_name(name)
        with self._connected() as connection, registry_transaction(connection):
            found = self.resolve(run)
            holder = self._value("SELECT run_id FROM runs WHERE name = %s", [name])
            if holder not in (None, found.run_id):
                raise UsageError(f"The name {name!r} is taken, by the run with the id {holder}.")
            retire_name(connection, found.name)
            connection.execute("UPDATE runs SET name = %s WHERE run_id = %s", [name, found.run_id])
        return replace(found, name=name)

    def delete(self, run: RunRef, *, reclaim: bool = True) -> Run:
        """Removes a run that is not pinned. Its files stay, and later scans pass over them.

        To delete many, pass `reclaim=False` and call `reclaim_space` once at the end.
        """
        from archive.store.removal import delete_run  # It imports SQLAlchemy, which is slow.

        found = self.resolve(run, exact=True)
        refuse_pinned([found])
        with self._removing() as connection:
            retire_name(connection, found.name)
            if not delete_run(connection, found.run_id):
                refuse_pinned([replace(found, is_pinned=True)])
        if reclaim:
            self.reclaim_space()
        return found
