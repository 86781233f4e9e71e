import pytest

from archive import Archive, UsageError
from archive.db.database import Database
from tests.support.cli import tfarchive
from tests.support.runs import add_run

QUERY = "-- größe\r\nSELECT '100% ü;' AS text;\r\n-- the end\r\n"


@pytest.fixture(scope="module")
def url(make_database):
    url = make_database()
    with Database.resolve(url).connect() as connection:
        add_run(connection, "kept")
        connection.execute(
            "CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM tfarchive.runs'"
        )
    return url


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM runs",
        "/* /* nested */ */ DELETE FROM runs",
        "WITH gone AS (DELETE FROM runs RETURNING 1) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM runs",
        "SHOW TimeZone; COMMIT; DELETE FROM runs",
        "COMMIT; SET default_transaction_read_only = off; DELETE FROM runs",
        "SET TRANSACTION READ WRITE",
        "DO $$ BEGIN COMMIT; DELETE FROM runs; END $$",
        "SELECT wipe()",
        "SELECT set_config('transaction_read_only', 'off', false), wipe()",
        "SELECT nextval(pg_get_serial_sequence('runs', 'run_id'))",
        "SELECT * INTO made FROM runs",
        "EXPLAIN ANALYZE DELETE FROM runs",
    ],
)
def test_a_query_cannot_write(url, statement):
    result = tfarchive("sql", statement, db=url)
    assert (result.code, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert tfarchive("sql", "SELECT name FROM runs", "--format", "csv", db=url).csv == [
        {"name": "kept"}
    ]


def test_what_slips_past_a_read_only_transaction_is_rolled_back(url):
    tfarchive("sql", "EXPLAIN ANALYZE CREATE TABLE made AS SELECT 1", db=url)
    with Archive(url) as archive:
        assert archive.sql("SELECT to_regclass('made') AS made")[0]["made"] is None


def test_a_query_leaves_the_session_as_it_was(url):
    with Archive(url) as archive:
        archive.sql("SELECT set_config('search_path', 'public', false)")
        with pytest.raises(UsageError):
            archive.sql("SELECT 1 / 0")
        assert archive.tag("kept", {"a": "1"}) == {"a": "1"}
        assert archive.sql("SELECT run FROM run_summary WHERE run = %s", ["kept"])


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_file_is_read_however_it_was_saved(url, tmp_path, encoding):
    path = tmp_path / "my query.sql"
    path.write_bytes(QUERY.encode(encoding))
    assert tfarchive("sql", "-f", path, "--format", "json", db=url).json == [{"text": "100% ü;"}]


def test_a_file_in_a_legacy_encoding_is_refused_and_not_guessed_at(url, tmp_path):
    (tmp_path / "q.sql").write_bytes(QUERY.encode("cp1252"))
    result = tfarchive("sql", tmp_path / "q.sql", db=url)
    assert (result.code, result.stdout) == (2, "")
    assert "not valid UTF-8 at byte 5: save it as UTF-8" in result.stderr


def test_a_query_comes_as_an_argument_a_path_or_stdin(url, tmp_path):
    (tmp_path / "q.sql").write_text(QUERY, encoding="utf-8")
    for arguments in ([QUERY], [tmp_path / "q.sql"], ["-"], []):
        result = tfarchive("sql", *arguments, "--format", "json", db=url, stdin=QUERY)
        assert result.json == [{"text": "100% ü;"}]


def test_explain_and_show_work(url):
    assert "Scan" in tfarchive("sql", "EXPLAIN SELECT * FROM runs", db=url).stdout
    assert "UTC" in tfarchive("sql", "SHOW TimeZone", db=url).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["SELECT 1,\n2,\nnam\nFROM runs"], 'at line 3: column "nam" does not exist. Perhaps'),
        (["selec 1"], 'syntax error at or near "selec"'),
        (["SELECT 1; SELECT 2"], "several statements"),
        (["SELECT 'infinity'::date"], "The query failed"),
        ([" ; -- nothing"], "empty"),
        (["--file", "absent.sql"], "absent.sql: No such file"),
        (["--formt"], "no option --formt"),
    ],
)
def test_a_mistake_gets_one_line(url, arguments, message):
    result = tfarchive("sql", *arguments, db=url)
    assert result.code == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_limit_says_how_many_rows_it_hid(url):
    result = tfarchive("sql", "SELECT generate_series(1, 5000)", "--limit", 2, db=url)
    assert result.stdout.split()[2:] == ["1", "2"]
    assert "4,998 more rows hidden" in result.stderr


def test_only_a_table_is_cut_short_unasked(url):
    query = "SELECT generate_series(1, 1001)"
    assert "1 more row hidden" in tfarchive("sql", query, db=url).stderr
    assert len(tfarchive("sql", query, "--format", "json", db=url).json) == 1001
    assert tfarchive("sql", query, "--limit", 0, db=url).stderr == ""
