"""Where inf or NaN began in a run, and which runs failed the same way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from archive.analysis.faults.diagnosis import (
    Cause,
    Crash,
    Diagnosis,
    Effect,
    Hop,
    Origin,
    Reading,
    Verdict,
)
from archive.analysis.faults.finding import Finding, Kind
from archive.analysis.faults.losses import logged_health
from archive.analysis.faults.report import no_fault_seen
from archive.analysis.runs.queries import caveat_notices
from archive.analysis.runs.references import Run, RunRef, resolve
from archive.db.client import Client, check_page
from archive.db.rows import Rows

_Record = TypeVar("_Record", Origin, Reading, Hop, Crash)

_FIRST_OF_EACH_VERDICT = """
    SELECT * FROM (
        SELECT *, row_number() OVER (PARTITION BY verdict ORDER BY rank) AS place,
            count(*) OVER (PARTITION BY verdict) AS of_verdict
        FROM nonfinite_origins(%s, %s)
    ) AS ranked WHERE (place <= %s::bigint) IS NOT false ORDER BY rank
"""
_TOTALS = """
    SELECT nonfinite_tensors, (SELECT count(*) FROM devices WHERE run_id = %(run)s)
    FROM run_totals WHERE run_id = %(run)s
"""
_RECURRING = """
    SELECT * FROM recurring_faults
    WHERE runs >= %(min_runs)s
        AND (%(op_type)s::text IS NULL OR lower(op_type) = lower(%(op_type)s))
        AND (%(run)s::text IS NULL OR %(run)s = ANY(run_names))
    ORDER BY kind IS NULL, runs DESC, last_seen DESC, rank, op_type, file, code, line, metric
"""
_OUTPUT_OF_ORIGIN = """
    SELECT o.output_id FROM origins AS g JOIN outputs AS o USING (run_id, set_id, op_id)
    WHERE run_id = %s AND origin_id = %s AND (o.slot, o.device_id, o.dtype)
        IS NOT DISTINCT FROM (g.slot, g.device_id, g.dtype)
    ORDER BY o.first_nonfinite_seq = g.seq DESC NULLS LAST, o.nonfinite_count = 0, o.position
"""
_NO_DUMP = (
    "The run has no debugger dump, and only a dump shows every inf or NaN. Record one with"
    " `tfarchive record`, or with"
    ' enable_dump_debug_info(tensor_debug_mode="FULL_HEALTH", circular_buffer_size=-1).'
)


def diagnose(db: Client, run: RunRef, baseline: RunRef | None, limit: int | None) -> Diagnosis:
    """Reads a run's verdict and its origins, with their evidence."""
    check_page(limit, 0)
    with db.snapshot():
        found = resolve(db, run)
        other = None if baseline is None else resolve(db, baseline)
        rows = db.query(_FIRST_OF_EACH_VERDICT, [found.name, other and other.name, limit or None])
        counts = {row["verdict"]: row["of_verdict"] for row in rows}
        verdict = _verdict(db, found)
        [(nonfinite_tensors, device_count)] = db.query(_TOTALS, {"run": found.run_id}).tuples
        return Diagnosis(
            run=found,
            baseline=other,
            verdict=verdict,
            origins=tuple(_with_evidence(db, found, rows)),
            fault_count=counts.get(Verdict.FAULT, 0),
            harmless_count=counts.get(Verdict.HARMLESS, 0),
            blind_spots=_not_seen(db, found, verdict),
            nonfinite_tensors=nonfinite_tensors,
            device_count=device_count,
            crash=_crash(db, found),
            logged=logged_health(db, found, other),
            findings=read_findings(db, found.run_id, [other.run_id] if other else []),
        )


def findings(db: Client, run: RunRef, baseline: RunRef | None, limit: int | None) -> Rows:
    """Calls the SQL function of this name, and adds notices of what went unseen."""
    with db.snapshot():
        found = resolve(db, run)
        other = None if baseline is None else resolve(db, baseline).name
        rows = db.query("SELECT * FROM findings(%s, %s)", [found.name, other], limit)
        return rows.with_notices(*_not_seen(db, found, _verdict(db, found)))


def read_findings(db: Client, run_id: int, baseline_ids: Iterable[int] = ()) -> tuple[Finding, ...]:
    """Reads a run's findings, set against baselines of which the latest comes first."""
    query = "SELECT * FROM _compared_findings(%s, %s::integer[])"
    names = {each.name for each in fields(Finding)} - {"kind"}
    return tuple(
        Finding(kind=Kind(row["kind"]), **{name: row[name] for name in names.intersection(row)})
        for row in db.query(query, [run_id, list(baseline_ids)])
    )


def nonfinite_origins(db: Client, run: RunRef, baseline: RunRef | None, limit: int | None) -> Rows:
    """Calls the SQL function of this name, and adds notices of a crash and of what went unseen."""
    with db.snapshot():
        found = resolve(db, run)
        other = None if baseline is None else resolve(db, baseline).name
        rows = db.query("SELECT * FROM nonfinite_origins(%s, %s)", [found.name, other], limit)
        if Verdict.FAULT not in rows.column("verdict") and limit != 0:
            rows = rows.with_notices(*logged_health(db, found).notices())
        if crash := _crash(db, found):
            rows = rows.with_notices(crash.detail)
        return rows.with_notices(*_not_seen(db, found, _verdict(db, found)))


def recurring_faults(
    db: Client,
    run: RunRef | None,
    op_type: str | None,
    min_runs: int,
    limit: int | None,
    offset: int,
) -> Rows:
    """Reads the view of this name, with a notice if `run` could hide a fault."""
    with db.snapshot():
        found = None if run is None else resolve(db, run)
        parameters = {"run": found and found.name, "op_type": op_type, "min_runs": min_runs}
        rows = db.query(_RECURRING, parameters, limit, offset)
        if found and not rows and _verdict(db, found) in (Verdict.UNKNOWN, Verdict.CRASHED):
            not_seen = _not_seen(db, found, Verdict.UNKNOWN)
            return rows.with_notices(no_fault_seen(found.name), *not_seen)
        return rows


def fault_verdicts(db: Client, run_ids: Iterable[int]) -> dict[int, str]:
    query = "SELECT run_id, verdict FROM run_faults WHERE run_id = ANY(%s)"
    return dict(db.query(query, [list(run_ids)]).tuples)


def origin_output(db: Client, run_id: int, origin: Origin) -> int | None:
    """Finds the id of the output that an origin describes."""
    output_id: int | None = db.value(_OUTPUT_OF_ORIGIN, [run_id, origin.origin_id])
    return output_id


def _verdict(db: Client, run: Run) -> Verdict:
    return Verdict(fault_verdicts(db, [run.run_id])[run.run_id])


def _crash(db: Client, run: Run) -> Crash | None:
    query = "SELECT * FROM run_endings WHERE run_id = %s AND outcome = 'crashed'"
    row = db.row(query, [run.run_id])
    return None if row is None else _record(Crash, row)


def _not_seen(db: Client, run: Run, verdict: Verdict) -> tuple[str, ...]:
    """Why an inf or NaN of the run could have gone unrecorded, each with its remedy."""
    notices = caveat_notices(db, run, of_health=True, of_steps=False)
    return tuple(notices or ([_NO_DUMP] if verdict is Verdict.UNKNOWN else []))


def _with_evidence(db: Client, run: Run, origins: Rows) -> Iterator[Origin]:
    def by_origin(kind: type[_Record], view: str) -> dict[int, list[_Record]]:
        query = f"SELECT * FROM {view} WHERE run_id = %s AND origin_id = ANY(%s::bigint[])"
        found = defaultdict(list)
        for row in db.query(f"{query} ORDER BY position", [run.run_id, ids]):
            found[row["origin_id"]].append(_record(kind, row))
        return found

    ids = origins.column("origin_id")
    evidence, hops = by_origin(Reading, "origin_evidence"), by_origin(Hop, "origin_spread")
    for row in origins:
        readings = evidence[row["origin_id"]]
        values = {
            **row,
            "verdict": Verdict(row["verdict"]),
            "cause": Cause(row["cause"]),
            "fate": Effect(row["fate"]),
            "inputs": tuple(r for r in readings if r.role == "input" and not r.steps_before),
            "spread": tuple(hops[row["origin_id"]]),
            "lead_up": tuple(sorted(readings, key=lambda each: -each.steps_before)),
        }
        yield _record(Origin, values)


def _record(kind: type[_Record], row: Mapping[str, Any]) -> _Record:
    return kind(*(row[each.name] for each in fields(kind)))
