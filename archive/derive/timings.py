from archive.store.database import Connection


def roll_up_timings(connection: Connection, run_id: int) -> None:
    pass
