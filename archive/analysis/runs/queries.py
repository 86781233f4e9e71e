"""Runs as a whole."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from psycopg.types.json import Jsonb

from archive.analysis.runs.fields import LAST_LOSS, choose_runs
from archive.analysis.runs.references import NO_RUNS, Run, RunRef, resolve
from archive.analysis.runs.report import Health
from archive.db.client import Client, check_page
from archive.db.rows import Row, Rows
from archive.errors import UnknownRunError, UsageError

_RUNS = """
    SELECT * FROM run_summary
    WHERE (%(tags)s = '{}'::jsonb OR tags @> %(tags)s)
        AND (%(health)s::text IS NULL OR health = %(health)s
            OR %(health)s IN ('fault', 'harmless')
                AND run_id IN (SELECT run_id FROM run_faults WHERE verdict = %(health)s))
        AND coalesce(started_at, archived_at) >= coalesce(%(since)s::timestamptz, '-infinity')
        AND coalesce(started_at, archived_at) < coalesce(%(until)s::timestamptz, 'infinity')
        AND starts_with(run, %(prefix)s)
    ORDER BY coalesce(started_at, archived_at) DESC, run_id DESC
"""

_SHOW = """
    SELECT s.*, t.tensors, t.nonfinite_tensors, o.*,
        ARRAY(SELECT name FROM devices WHERE run_id = %(id)s ORDER BY name) AS devices,
        ARRAY(
            SELECT host FROM source_files WHERE run_id = %(id)s
            UNION SELECT host FROM profiles WHERE run_id = %(id)s AND host IS NOT NULL
            ORDER BY 1
        ) AS hosts,
        ARRAY(
            SELECT DISTINCT path FROM source_files
            WHERE run_id = %(id)s AND owner = 'user' AND text_digest IS NOT NULL ORDER BY 1
        ) AS user_files,
        ARRAY(
            SELECT to_json(g) FROM (
                SELECT graph, outer_graph, ops, calls, first_trace FROM dump_graphs
                WHERE run_id = %(id)s AND (ops > 0 OR calls > 0)
                ORDER BY calls DESC, ops DESC, graph
            ) AS g
        ) AS graphs,
        ARRAY(
            SELECT to_json(n) FROM (
                SELECT coalesce(g.first_trace, p.graph) AS graph,
                    min(first_nonfinite_step) AS first_step, max(last_nonfinite_step) AS last_step
                FROM outputs JOIN ops AS p USING (run_id, op_id)
                LEFT JOIN _distinct_debugged_graphs AS g USING (run_id, graph_id)
                WHERE run_id = %(id)s AND first_nonfinite_step IS NOT NULL
                GROUP BY 1
                ORDER BY min(first_nonfinite_seq) FILTER (WHERE p.kind = 'graph'), 1
            ) AS n
        ) AS nonfinite_graphs,
        ARRAY(
            SELECT to_json(c) FROM (
                SELECT kind, detail, remedy, hides_faults FROM run_caveats
                WHERE run_id = %(id)s ORDER BY hides_faults DESC, kind
            ) AS c
        ) AS caveats,
        (
            SELECT coalesce(json_object_agg(kind, n ORDER BY n DESC, kind), '{}') FROM (
                SELECT kind, sum(value_count) AS n FROM summary_tags
                WHERE run_id = %(id)s
                    AND kind !~ '^(scalars|hparams|graph_keras_model|graph_.*run_metadata.*)$'
                GROUP BY kind
            ) AS k
        ) AS skipped
    FROM run_summary AS s
    JOIN run_totals AS t USING (run_id)
    CROSS JOIN (
        SELECT
            coalesce(sum(checked_count), 0)::bigint AS checked_tensors,
            coalesce(array_agg(DISTINCT mode), '{}') AS modes,
            min(first_step) AS first_step,
            max(last_step) AS last_step,
            min(first_nonfinite_step) AS first_nonfinite_step,
            max(last_nonfinite_step) AS last_nonfinite_step
        FROM outputs WHERE run_id = %(id)s
    ) AS o
    WHERE s.run_id = %(id)s
"""

_PROBLEMS = """
    SELECT * FROM ingest_problems WHERE %(id)s::integer IS NULL OR run_id = %(id)s
    ORDER BY file, byte_offset NULLS FIRST, kind
"""


def list_runs(
    db: Client,
    prefix: str,
    tags: Mapping[str, str] | None,
    since: datetime | None,
    until: datetime | None,
    health: str | None,
    limit: int | None,
    offset: int,
    where: Sequence[str],
    sort: str | None,
    show: Sequence[str],
) -> Rows:
    """Filters `run_summary`. If nothing matches, a notice says how many runs there are."""
    if health not in (None, *Health):
        raise UsageError(f"A run's health is one of {', '.join(Health)}, not {health!r}.")
    params = {
        "prefix": prefix,
        "tags": Jsonb({key: str(value) for key, value in (tags or {}).items()}),
        "since": since,
        "until": until,
        "health": health and str(health),
    }
    if where or sort or show:
        check_page(limit, offset)
        rows = _by_fields(db, db.query(_RUNS, params), where, sort, show)
        page = rows.tuples[offset:][:limit]
        rows = Rows(rows.columns, page, hidden=len(rows.tuples[offset:]) - len(page))
    else:
        rows = db.query(_RUNS, params, limit, offset)
    if rows or rows.hidden or offset:
        return rows
    total = db.value("SELECT count(*) FROM runs")
    return rows.with_notices(f"No run matches; the archive has {total:,}." if total else NO_RUNS)


def _by_fields(
    db: Client, runs: Rows, where: Sequence[str], sort: str | None, show: Sequence[str]
) -> Rows:
    """Filters and sorts the runs, and adds a column for each metric or parameter that is named."""
    by_id = dict(zip(runs.column("run_id"), runs.tuples, strict=True))
    kept, fields = choose_runs(db, list(by_id), where, sort, show)
    fields.pop(LAST_LOSS, None)
    added = ((*by_id[run], *(values.get(run) for values in fields.values())) for run in kept)
    return Rows([*runs.columns, *fields], added)


def show_run(db: Client, run: RunRef) -> Row:
    found = resolve(db, run)
    row = db.row(_SHOW, {"id": found.run_id})
    if row is None:
        raise UnknownRunError(f"The run {found.name!r} has just been deleted.")
    return row


def called_functions(db: Client, run: RunRef) -> list[list[str]]:
    found = db.query(
        "SELECT array_agg(graph ORDER BY calls DESC, graph) AS graphs FROM dump_graphs"
        " WHERE run_id = %s AND calls > 0"
        " GROUP BY first_trace ORDER BY sum(calls) DESC, first_trace",
        [resolve(db, run).run_id],
    )
    return found.column("graphs")


def list_problems(db: Client, run: RunRef | None, limit: int | None, offset: int) -> Rows:
    run_id = None if run is None else resolve(db, run).run_id
    return db.query(_PROBLEMS, {"id": run_id}, limit, offset)


def timing_notices(db: Client, run_ids: Iterable[int]) -> list[str]:
    """What the runs' captures failed to record, with remedies."""
    caveats = db.query(
        "SELECT run || ':', detail, remedy FROM _timing_caveats"
        " WHERE run_id = ANY(%s::int[]) ORDER BY run_id, kind",
        [list(run_ids)],
    )
    return [" ".join(filter(None, caveat)) for caveat in caveats.tuples]


def caveat_notices(db: Client, run: Run, *, of_health: bool, of_steps: bool = True) -> list[str]:
    """The caveats that could hide an inf or NaN, or lose or misnumber steps, with remedies."""
    caveats = db.query(
        "SELECT detail, remedy FROM run_caveats WHERE run_id = %s AND (%s AND (hides_faults"
        " OR kind IN ('not_replayed', 'replay_differs'))"
        " OR %s AND kind IN ('ring_buffer', 'uncertain_steps')) ORDER BY kind",
        [run.run_id, of_health, of_steps],
    )
    return [" ".join(filter(None, caveat)) for caveat in caveats.tuples]
