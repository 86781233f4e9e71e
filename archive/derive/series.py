from archive.store.database import Connection


def assign_series(connection: Connection, run_id: int) -> None:
    pass
