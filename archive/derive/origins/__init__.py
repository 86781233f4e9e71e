from archive.store.database import Connection


def find_origins(connection: Connection, run_id: int) -> None:
    pass
