from archive.store.database import Connection


def assign_op_keys(connection: Connection, run_id: int) -> None:
    pass
