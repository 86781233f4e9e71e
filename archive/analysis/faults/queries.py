"""Where inf or NaN began in a run, and which runs failed the same way."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from typing import TypeVar

from psycopg import sql

from archive.analysis.faults.diagnosis import Crash, Diagnosis, Hop, Origin, Reading
from archive.analysis.runs.doubts import blind_spots
from archive.analysis.runs.references import Run, RunRef, resolve
from archive.analysis.tensors.addresses import TensorAddress, tensor_address
from archive.db.client import Client, check_page
from archive.db.rows import Rows

_Evidence = TypeVar("_Evidence", Reading, Hop)

_ORIGIN_COLUMNS = [f.name for f in fields(Origin) if f.name not in ("inputs", "spread", "lead_up")]
_FIRST_OF_EACH_VERDICT = """
    SELECT {}, of_verdict FROM (
        SELECT *, row_number() OVER (PARTITION BY verdict ORDER BY rank) AS place,
            count(*) OVER (PARTITION BY verdict) AS of_verdict
        FROM nonfinite_origins(%s, %s)
    ) AS ranked WHERE (place <= %s::bigint) IS NOT false ORDER BY rank
"""
_SUMMARY = """
    SELECT verdict, nonfinite_tensors, (SELECT count(*) FROM devices WHERE run_id = %(run)s)
    FROM run_faults JOIN run_totals USING (run_id) WHERE run_id = %(run)s
"""
_RECURRING = """
    SELECT * FROM recurring_faults
    WHERE (lower(op_type) = lower(%(op_type)s::text)) IS NOT false AND runs >= %(min_runs)s
        AND (op_type IS NOT NULL OR %(op_type)s::text IS NULL)
        AND (%(run)s::text = ANY(run_names)) IS NOT false
    ORDER BY runs DESC, last_seen DESC, op_type, file, code, line
"""
_NO_DUMP = (
    "The run has no debugger dump, and profiles say nothing of inf or NaN. Record one with"
    " `tfarchive record`, or with"
    ' enable_dump_debug_info(tensor_debug_mode="FULL_HEALTH", circular_buffer_size=-1).'
)


_OUTPUT_OF_ORIGIN = """
    SELECT o.output_id FROM origins AS g JOIN outputs AS o USING (run_id, set_id, op_id)
    WHERE run_id = %s AND origin_id = %s AND (o.slot, o.device_id, o.dtype)
        IS NOT DISTINCT FROM (g.slot, g.device_id, g.dtype)
    ORDER BY o.first_nonfinite_seq = g.seq DESC NULLS LAST, o.nonfinite_count = 0, o.position
"""


def diagnose(
    db: Client, run: RunRef, baseline: RunRef | None = None, *, limit: int | None = 20
) -> Diagnosis:
    """Where inf or NaN began, with the evidence: at most `limit` origins of each verdict."""
    check_page(limit, 0)
    with db.snapshot():
        found = resolve(db, run)
        other = None if baseline is None else resolve(db, baseline)
        columns = sql.SQL(", ").join(map(sql.Identifier, _ORIGIN_COLUMNS))
        rows = db.query(
            sql.SQL(_FIRST_OF_EACH_VERDICT).format(columns),
            [found.name, other and other.name, limit or None],
        )
        ids = rows.column("origin_id")
        readings = _evidence(db, Reading, "origin_evidence", found, ids)
        hops = _evidence(db, Hop, "origin_spread", found, ids)
        [(verdict, nonfinite, devices)] = db.query(_SUMMARY, {"run": found.run_id}).tuples
        blind_spots = _unseen(db, found, verdict)
        crash = _crash(db, found)
    origins = tuple(
        Origin(
            **{name: row[name] for name in _ORIGIN_COLUMNS},
            inputs=tuple(r for r in readings[key] if r.role == "input" and not r.steps_before),
            spread=tuple(hops[key]),
            lead_up=tuple(sorted(readings[key], key=lambda each: -each.steps_before)),
        )
        for row, key in zip(rows, ids, strict=True)
    )
    counts = {row["verdict"]: row["of_verdict"] for row in rows}
    faults, harmless = counts.get("fault", 0), counts.get("harmless", 0)
    return Diagnosis(
        found, other, verdict, origins, faults, harmless, blind_spots, nonfinite, devices, crash
    )


def nonfinite_origins(
    db: Client, run: RunRef, baseline: RunRef | None = None, *, limit: int | None = None
) -> Rows:
    """The rows of the SQL function. Their notices tell of a crash, and what the run hides."""
    with db.snapshot():
        found = resolve(db, run)
        other = None if baseline is None else resolve(db, baseline).name
        rows = db.query("SELECT * FROM nonfinite_origins(%s, %s)", [found.name, other], limit)
        verdict = db.value(_SUMMARY, {"run": found.run_id})
        crash = _crash(db, found)
        crashed = [crash.detail] if crash else []
        return rows.with_notices(*crashed, *_unseen(db, found, verdict))


def recurring_faults(
    db: Client,
    *,
    run: RunRef | None = None,
    op_type: str | None = None,
    min_runs: int = 1,
    limit: int | None = None,
    offset: int = 0,
) -> Rows:
    """Faults by op type and line, the commonest first; with `run`, those that it has."""
    found = None if run is None else resolve(db, run)
    parameters = {"run": found and found.name, "op_type": op_type, "min_runs": min_runs}
    rows = db.query(_RECURRING, parameters, limit, offset)
    if (
        found
        and not rows
        and fault_verdicts(db, [found.run_id]).get(found.run_id) in ("unknown", "crashed")
    ):
        unseen = f"No fault was seen in {found.name}, but one could have gone unrecorded."
        return rows.with_notices(unseen, *_unseen(db, found, "unknown"))
    return rows


def fault_verdicts(db: Client, run_ids: Iterable[int]) -> dict[int, str]:
    """What `why` would conclude of each run: fault, crashed, harmless, finite or unknown."""
    query = "SELECT run_id, verdict FROM run_faults WHERE run_id = ANY(%s)"
    return dict(db.query(query, [list(run_ids)]).tuples)


def _crash(db: Client, run: Run) -> Crash | None:
    statement = sql.SQL("SELECT {} FROM run_endings WHERE run_id = %s AND outcome = 'crashed'")
    columns = sql.SQL(", ").join(sql.Identifier(each.name) for each in fields(Crash))
    rows = db.query(statement.format(columns), [run.run_id]).tuples
    return Crash(*rows[0]) if rows else None


def _unseen(db: Client, run: Run, verdict: str) -> tuple[str, ...]:
    return tuple(blind_spots(db, run) or ([_NO_DUMP] if verdict == "unknown" else []))


def _evidence(
    db: Client, kind: type[_Evidence], view: str, run: Run, origin_ids: list[int]
) -> dict[int, list[_Evidence]]:
    statement = sql.SQL(
        "SELECT origin_id, {} FROM {} WHERE run_id = %s AND origin_id = ANY(%s::bigint[])"
        " ORDER BY position"
    ).format(
        sql.SQL(", ").join(sql.Identifier(each.name) for each in fields(kind)),
        sql.Identifier(view),
    )
    found = defaultdict(list)
    for origin_id, *values in db.query(statement, [run.run_id, origin_ids]).tuples:
        found[origin_id].append(kind(*values))
    return found


def origin_address(db: Client, run_id: int, origin: Origin) -> TensorAddress | None:
    """The lasting address of the tensor that an origin describes."""
    output_id = db.value(_OUTPUT_OF_ORIGIN, [run_id, origin.origin_id])
    if output_id is None:
        return None
    return tensor_address(db, run_id, output_id, origin.step, origin.seq)
