"""Checks that what an archive says about a run is what the run's rows say."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, fields
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from psycopg import sql
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb

from archive.analysis.runs.references import RunRef, resolve
from archive.analysis.stages import analyse
from archive.db import analysis_version, core
from archive.db.client import Client
from archive.db.database import Connection
from archive.db.locks import run_lock
from archive.db.rows import Rows
from archive.db.run_tables import DETAIL_TABLES, RECORDED_TABLES, delete_rows, for_each_table
from archive.db.tables import is_large
from archive.db.tables.dumps import op_creations
from archive.db.tables.metrics import scalar_blocks
from archive.db.tables.ops import ops
from archive.db.tables.profiles import footprints, node_stats, timed_nodes
from archive.db.tables.tensors import executions, outputs, tensor_digests, tensor_values, tensors
from archive.errors import UsageError

# By what is counted, then by column.
Figures = Mapping[Any, Mapping[str, Any]]

_STORED_TOTALS = "SELECT run_id AS key, * FROM run_totals WHERE run_id = {run}"
_TOTALS_OF_SUMMARIES = """
    SELECT {run} AS key,
        (SELECT count(*) FROM op_creations WHERE run_id = {run}) AS graph_ops,
        (SELECT count(*) FROM stack_frames WHERE run_id = {run}) AS stack_frames,
        (SELECT count(*) FROM source_files WHERE run_id = {run}) AS source_files,
        (SELECT count(*) FROM profiles WHERE run_id = {run}) AS profiles,
        (SELECT coalesce(sum(node_stats), 0) FROM profiles WHERE run_id = {run}) AS node_stats,
        (SELECT coalesce(sum(value_count), 0) FROM summary_tags
            WHERE run_id = {run} AND kind = 'scalars') AS scalars,
        coalesce(sum(tensor_count), 0) AS tensors,
        coalesce(sum(nonfinite_count), 0) AS nonfinite_tensors,
        coalesce(sum(tensor_count) FILTER (WHERE kind = 'graph'), 0) AS graph_traces
    FROM outputs WHERE run_id = {run}
"""
_TOTALS_OF_EXECUTIONS = (
    "SELECT {run} AS key, count(*) AS executions FROM executions WHERE run_id = {run}"
)

_STORED_OUTPUTS = "SELECT output_id AS key, * FROM outputs WHERE run_id = {run}"
# A tensor whose elements were counted and are all finite does not store its three zeros.
_RECOUNTED_OUTPUTS = """
    SELECT output_id AS key,
        min(seq) AS first_seq,
        count(*) AS tensor_count,
        count(is_nonfinite) AS checked_count,
        count(*) FILTER (WHERE is_nonfinite) AS nonfinite_count,
        count(*) - count(execution_seq) AS tail_count,
        sum(element_count) AS element_total,
        coalesce(sum(nan_count), 0) AS nan_total,
        coalesce(sum(pos_inf_count), 0) AS pos_inf_total,
        coalesce(sum(neg_inf_count), 0) AS neg_inf_total,
        sum(zero_count) AS zero_total,
        min(step) AS first_step,
        max(step) AS last_step,
        min(seq) FILTER (WHERE is_nonfinite) AS first_nonfinite_seq,
        min(step) FILTER (WHERE is_nonfinite) AS first_nonfinite_step,
        max(step) FILTER (WHERE is_nonfinite) AS last_nonfinite_step
    FROM tensors WHERE run_id = {run} GROUP BY output_id
"""

_STORED_PROFILES = (
    "SELECT profile_id AS key, * FROM profiles WHERE run_id = {run} AND node_stats > 0"
)
# These come as JSON objects: the planner misjudges a join on a run it has not seen, and Citus
# refuses a correlated subquery.
_LOOKUPS = {
    "kinds": "SELECT node_id, kind FROM timed_nodes WHERE run_id = %s",
    "sizes": "SELECT footprint_id, allocated_bytes FROM footprints WHERE run_id = %s",
    "allocated": """
        SELECT profile_id, sum(allocated_bytes)::bigint FROM allocator_steps
        WHERE run_id = %s GROUP BY profile_id
    """,
}
_RECOUNTED_PROFILES = """
    SELECT profile_id AS key,
        count(*) AS node_stats,
        sum(own_us) FILTER (WHERE kind = 'host') AS host_us,
        coalesce(sum(own_us) FILTER (WHERE kind = 'kernel'), 0) AS kernel_us,
        coalesce(sum(own_us) FILTER (WHERE kind = 'copy'), 0) AS copy_us,
        -- A capture's allocators also count what no op asked for.
        coalesce(
            ({allocated}::jsonb ->> profile_id::text)::bigint,
            sum(allocated_bytes) FILTER (WHERE kind = 'host'), 0
        ) AS allocated_bytes
    FROM (
        SELECT profile_id, {kinds}::jsonb ->> node_id::text AS kind,
            ({sizes}::jsonb ->> footprint_id::text)::bigint AS allocated_bytes,
            CASE WHEN duration_ns >= 0 THEN (duration_ns - coalesce(nested_ns, 0))::float8 / 1000
            END AS own_us
        FROM node_stats WHERE run_id = {run}
    ) AS timed
    GROUP BY profile_id
"""

_STORED_BODIES = """
    SELECT graph_id AS key, node_count FROM graph_defs WHERE run_id = {run} AND node_count > 0
    UNION SELECT body_id, node_count FROM function_defs WHERE run_id = {run} AND node_count > 0
"""
_RECOUNTED_BODIES = (
    "SELECT body_id AS key, count(*) AS node_count FROM node_defs WHERE run_id = {run} GROUP BY 1"
)

_STORED_CALLS = "SELECT op_id AS key, count(*) FROM calls WHERE run_id = {run} GROUP BY 1"
_RECOUNTED_CALLS = """
    SELECT op_id AS key, count(*) FROM executions
    WHERE run_id = {run} AND op_id IN (SELECT op_id FROM ops WHERE run_id = {run} AND kind = 'call')
    GROUP BY 1
"""

_STORED_TAGS = """
    SELECT ARRAY[file_id, name_id]::text AS key, * FROM summary_tags
    WHERE run_id = {run} AND kind = 'scalars'
"""
_RECOUNTED_TAGS = """
    SELECT ARRAY[file_id, name_id]::text AS key, sum(cardinality(steps)) AS value_count
    FROM scalar_blocks WHERE run_id = {run} GROUP BY file_id, name_id
"""

# Whether these were measured at all is known from the input alone, so a 0 may be stored as NULL.
_ZERO_OR_UNMEASURED = {
    *("nan_total", "pos_inf_total", "neg_inf_total"),
    *("kernel_us", "copy_us", "allocated_bytes"),
}

# The large tables have no foreign keys. Each of these is a table, its column, and their target.
_REFERENCES = (
    (tensors, "value_digest", tensor_values),
    (node_stats, "node_id", timed_nodes),
    (node_stats, "footprint_id", footprints),
    (executions, "op_id", ops),
    (outputs, "op_id", ops),
    (op_creations, "op_id", ops),
)

_REPRODUCIBLE_TABLES = [
    table
    for table in RECORDED_TABLES
    if table.info.get("is_reproducible", True) and (not is_large(table) or table is tensor_digests)
]


class Verdict(StrEnum):
    OK = "ok"
    PARTLY_CHECKED = "partly_checked"
    MISMATCH = "mismatch"
    REPAIRED = "repaired"


@dataclass(frozen=True, slots=True)
class _Verification:
    run: str
    # A value of Verdict.
    verdict: str
    mismatches: list[str]
    # What could not be checked, and why.
    unchecked: str | None
    # Whether the mismatches are all in the analysis, so that analysing again mends them.
    is_repairable: bool
    run_id: int


class Verdicts(Rows):
    """One row for each verified run: run, verdict, mismatches, unchecked, is_repairable, run_id."""

    @property
    def is_sound(self) -> bool:
        return Verdict.MISMATCH not in self.column("verdict")


def verify_runs(db: Client, runs: Iterable[RunRef], *, repair: bool) -> Verdicts:
    """Recounts the given runs, or else all."""
    named = list(dict.fromkeys(resolve(db, run).run_id for run in runs))
    rows = []
    for run_id in named or db.query("SELECT run_id FROM runs ORDER BY run_id").column("run_id"):
        with db.connected() as connection:
            if verification := _verify_run(connection, run_id, repair):
                rows.append(astuple(verification))
    return Verdicts([field.name for field in fields(_Verification)], rows)


def _verify_run(connection: Connection, run_id: int, repair: bool) -> _Verification | None:
    """Verifies a run once any ingest of it has ended; None if the run is gone by then.

    It changes nothing, unless `repair` has it keep the facts that it derives again. A run that is
    pruned, unfinished or short of rows is never derived again: that would lose what it knows.
    """
    with run_lock(connection, run_id), connection.transaction(force_rollback=True) as transaction:
        state = connection.execute(
            "SELECT name, is_settled, pruned_at IS NOT NULL, analysis_version FROM runs"
            " WHERE run_id = %s",
            [run_id],
        ).fetchone()
        if state is None:
            return None
        name, is_settled, is_pruned, version = state
        may_write = analysis_version.may_write(connection)
        if repair and not may_write:
            raise UsageError("Repairing needs the right to write to the archive.")
        run = _RunChecks(connection, run_id)
        found = [*run.check_summaries(), *(run.check_pruned() if is_pruned else run.check_detail())]
        unchecked = None
        if is_pruned:
            unchecked = "the detail, which is pruned"
        elif not is_settled:
            unchecked = "the analysis, since the ingest has not finished"
        elif not may_write:
            unchecked = "the analysis, since repeating it needs the right to write"
        elif version not in (None, analysis_version.ANALYSIS_VERSION):
            unchecked = "the analysis, since another version of tfarchive made it"
        elif found:
            unchecked = "the analysis, since the rows that it rests on are in doubt"
        else:
            found += run.check_derived()
        is_repairable = bool(found) and unchecked is None
        is_repaired = repair and is_repairable
        transaction.force_rollback = not is_repaired
    if found:
        verdict = Verdict.REPAIRED if is_repaired else Verdict.MISMATCH
    else:
        verdict = Verdict.PARTLY_CHECKED if unchecked else Verdict.OK
    return _Verification(name, verdict.value, found, unchecked, is_repairable, run_id)


@dataclass(frozen=True, slots=True)
class _RunChecks:
    """The checks of one run. Each yields a sentence for each mismatch."""

    connection: Connection
    run_id: int

    def check_summaries(self) -> Iterator[str]:
        stored = self._figures(_STORED_TOTALS)
        return _differences("run_totals", stored, self._figures(_TOTALS_OF_SUMMARIES))

    def check_pruned(self) -> Iterator[str]:
        is_merged = "SELECT FROM caveats WHERE run_id = %s AND kind = 'partly_pruned'"
        if self.connection.execute(is_merged, [self.run_id]).rowcount:
            return iter(())
        counts = for_each_table(self.connection, self.run_id, DETAIL_TABLES, "count(*)")
        return (f"{name} has {n:,} rows of a pruned run" for name, n in counts.items() if n)

    def check_detail(self) -> Iterator[str]:
        lookups = {
            name: Jsonb(
                dict(self.connection.execute(query, [self.run_id], prepare=False).fetchall())
            )
            for name, query in _LOOKUPS.items()
        }
        for name, stored, recounted in (
            ("run_totals", _STORED_TOTALS, _TOTALS_OF_EXECUTIONS),
            ("outputs", _STORED_OUTPUTS, _RECOUNTED_OUTPUTS),
            ("profiles", _STORED_PROFILES, _RECOUNTED_PROFILES),
            ("graph_defs", _STORED_BODIES, _RECOUNTED_BODIES),
            ("calls", _STORED_CALLS, _RECOUNTED_CALLS),
            ("summary_tags", _STORED_TAGS, _RECOUNTED_TAGS),
        ):
            yield from _differences(
                name, self._figures(stored), self._figures(recounted, **lookups)
            )
        for table, column, target in _REFERENCES:
            used, present = (
                sa.select(each.c[column]).where(each.c.run_id == self.run_id)
                for each in (table, target)
            )
            dangling = used.where(table.c[column].is_not(None)).except_(present).subquery()
            [(count,)] = core.execute(self.connection, sa.select(sa.func.count(dangling.c[column])))
            if count:
                yield f"{target.name} lacks {count:,} of the rows that {table.name} refers to"

    def check_derived(self) -> Iterator[str]:
        """Derives everything again, for the caller to keep or roll back."""
        before = self._table_hashes()
        self.connection.execute(
            "UPDATE runs SET is_settled = false WHERE run_id = %s", [self.run_id]
        )
        # Keys that look current would not be worked out again.
        self.connection.execute("UPDATE ops SET op_key = NULL WHERE run_id = %s", [self.run_id])
        delete_rows(self.connection, self.run_id, [tensor_digests])
        analyse(self.connection, self.run_id)
        for table, hashed in self._table_hashes().items():
            if hashed != before[table]:
                yield f"{table} is not what the run's rows give"

    def _table_hashes(self) -> dict[str, int]:
        hashed = "sum(hashtextextended(ROW(t.*)::text, 0))"
        hashes = for_each_table(self.connection, self.run_id, _REPRODUCIBLE_TABLES, hashed)
        marked = "sum(hashtextextended(ROW(name_id, file_id, block, replaced, abandoned)::text, 0))"
        return hashes | for_each_table(self.connection, self.run_id, [scalar_blocks], marked)

    def _figures(self, query: str, **values: object) -> Figures:
        with self.connection.cursor(row_factory=dict_row) as cursor:
            cursor.execute(sql.SQL(query).format(run=self.run_id, **values), prepare=False)
            return {row.pop("key"): row for row in cursor}


def _differences(table: str, stored: Figures, recounted: Figures) -> Iterator[str]:
    """Yields a line for each column that is wrong, however many rows it is wrong in."""
    if missing := recounted.keys() - stored.keys():
        yield f"{table} lacks {len(missing):,} of its rows"
    if surplus := stored.keys() - recounted.keys():
        yield f"nothing is left of what {len(surplus):,} of the rows of {table} count"
    wrong: dict[str, list[str]] = {}
    for key in sorted(stored.keys() & recounted.keys()):
        for column, counted in recounted[key].items():
            if not _agree(column, said := stored[key][column], counted):
                wrong.setdefault(column, []).append(f"is {said}, but recounts as {counted}")
    for column, (first, *others) in wrong.items():
        more = f" (and is wrong in {len(others):,} more rows)" if others else ""
        yield f"{table}.{column} {first}{more}".replace("None", "NULL")


def _agree(column: str, said: Any, counted: Any) -> bool:
    if said is None or counted is None:
        return said is counted or (column in _ZERO_OR_UNMEASURED and counted == 0)
    return math.isclose(said, counted) if isinstance(said, float) else bool(said == counted)
