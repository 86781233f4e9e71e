from contextlib import suppress

import pytest
from psycopg import errors, sql

from archive.db.database import Database
from archive.db.sharing import grant_read, readers
from archive.errors import UsageError
from tests.db.releases import add_run, next_release, public_function_calls, relations
from tests.support.postgres import database_name


@pytest.fixture
def role(postgres):
    return postgres.create_role()


@pytest.fixture
def as_role(postgres, db_url, role):
    return Database.resolve(postgres.url_as(db_url, role))


def test_a_role_reads_nothing_until_it_is_granted(postgres, db_url, connection, role, as_role):
    with pytest.raises(UsageError, match="permission denied"):
        as_role.connect()

    postgres.administer("REVOKE CONNECT ON DATABASE {} FROM PUBLIC", database_name(db_url))
    grant_read(connection, role)
    as_role.connect().close()
    assert readers(connection) == [role]


def test_a_reader_reads_everything_and_changes_nothing_also_after_an_upgrade(
    db_url, connection, role, as_role, tmp_path
):
    add_run(connection, "before", 1)
    grant_read(connection, role)
    Database.resolve(db_url).upgrade(next_release(tmp_path))
    add_run(connection, "in a later partition", 1000)

    with as_role.connect_unchecked() as reader:
        assert len(reader.execute("SELECT * FROM run_notes").fetchall()) == 2
        for relation in relations(connection, "rpv"):
            reader.execute(sql.SQL("SELECT * FROM {}").format(relation))
        for call in public_function_calls(connection):
            # A function may object to its arguments; it must not lack a right.
            with suppress(errors.NoDataFound, errors.DataError, errors.RaiseException):
                reader.execute(sql.SQL("SELECT * FROM {}").format(call))

        for table in relations(connection, "rp"):
            for change in ("DELETE FROM {}", "TRUNCATE {}", "INSERT INTO {} DEFAULT VALUES"):
                with pytest.raises(errors.InsufficientPrivilege):
                    reader.execute(sql.SQL(change).format(table))
        for change in (
            "UPDATE runs SET name = name",
            "CREATE TABLE tfarchive.mine ()",
            "DROP VIEW run_summary",
            "SELECT nextval('runs_run_id_seq')",
        ):
            with pytest.raises(errors.InsufficientPrivilege):
                reader.execute(change)


def test_no_function_lends_its_owners_rights(connection):
    lenders = connection.execute(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'tfarchive'::regnamespace AND prosecdef"
    )
    assert lenders.fetchall() == []


def test_a_reader_can_neither_share_nor_upgrade(postgres, connection, role, as_role, tmp_path):
    grant_read(connection, role)
    with as_role.connect() as reader:
        with pytest.raises(UsageError, match="Only the role that owns"):
            grant_read(reader, postgres.create_role())
        with pytest.raises(UsageError, match="Only the role that owns"):
            as_role.upgrade(next_release(tmp_path))


@pytest.mark.parametrize("name", ["public", 'no "such" role'])
def test_only_an_existing_role_can_be_granted(connection, name):
    with pytest.raises(UsageError, match="There is no role"):
        grant_read(connection, name)
