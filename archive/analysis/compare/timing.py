"""Whether one run is slower than another, or takes more memory, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from psycopg import sql

from archive.analysis.compare.thresholds import DEFAULTS, Thresholds
from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Row, Rows

_PARTS = {"host_time": "CPU work", "kernel_time": "GPU kernels", "copy_time": "copies"}
_MEMORY = {"peak_memory": "Peak memory", "allocated_memory": "Allocated memory"}
_JUDGED = ("slower", "faster", "unchanged", "grown", "shrunk")
_OPS_NAMED = 3

# Reading all the rows of a large graph would take longer than judging them.
_NOTABLE_TIMINGS = """
    WITH ops AS MATERIALIZED ({})
    SELECT (SELECT count(*) FROM ops), EXISTS (SELECT FROM ops WHERE verdict = 'unchanged'), *
    FROM ops
    WHERE rank = 1 OR rank <= coalesce(%(limit)s, rank) OR verdict IN ('slower', 'faster')
        OR memory_verdict IN ('grown', 'shrunk')
    ORDER BY rank
"""


@dataclass(frozen=True)
class TimeComparison:
    """`figures` are the rows of compare_runs, and `ops` those of compare_timings."""

    conclusion: str
    is_judged: bool
    is_finding: bool
    figures: Rows
    ops: Rows


def compare_runs(
    db: Client, baseline: RunRef, run: RunRef, thresholds: Thresholds = DEFAULTS
) -> Rows:
    """Step time, its parts, any run-wide shift, memory and faults, each with a verdict."""
    arguments = run_pair(db, baseline, run) | thresholds.given(without=("min_change",))
    return db.query(select_from("compare_runs", arguments), arguments)


def compare_timings(
    db: Client,
    baseline: RunRef,
    run: RunRef,
    thresholds: Thresholds = DEFAULTS,
    *,
    limit: int | None = None,
    offset: int = 0,
) -> Rows:
    """Each op on each device: the slower ones first, by time gained."""
    arguments = _timing_arguments(db, baseline, run, thresholds)
    return db.query(select_from("compare_timings", arguments), arguments, limit, offset)


def compare_time(
    db: Client,
    baseline: RunRef,
    run: RunRef,
    thresholds: Thresholds = DEFAULTS,
    *,
    limit: int | None = None,
) -> TimeComparison:
    """Both of the above and a conclusion. `limit` never hides an op whose memory changed."""
    with db.snapshot():
        figures = compare_runs(db, baseline, run, thresholds)
        ops, total, is_any_unchanged = _notable_timings(db, baseline, run, thresholds, limit)
    by_metric = {row["metric"]: row for row in figures}
    verdicts = {*figures.column("verdict"), *ops.column("verdict")}
    verdicts.update(ops.column("memory_verdict"))
    kept = [
        values
        for row, values in zip(ops, ops.tuples, strict=True)
        if limit is None or row["rank"] <= limit or row["memory_verdict"] in ("grown", "shrunk")
    ]
    on_time = _on_time(by_metric, ops, is_any_unchanged=is_any_unchanged)
    return TimeComparison(
        conclusion=" ".join([*on_time, *_on_memory(by_metric, ops)]),
        is_judged=any(row["verdict"] in _JUDGED for row in figures if row["unit"] != "count"),
        is_finding=bool(verdicts & {"slower", "grown"}),
        figures=figures,
        ops=Rows(ops.columns, kept, hidden=total - len(kept)),
    )


def _notable_timings(
    db: Client, baseline: RunRef, run: RunRef, thresholds: Thresholds, limit: int | None
) -> tuple[Rows, int, bool]:
    """The first ops and all that changed, the number of ops, and whether any is unchanged."""
    arguments = _timing_arguments(db, baseline, run, thresholds)
    query = sql.SQL(_NOTABLE_TIMINGS).format(select_from("compare_timings", arguments))
    found = db.query(query, {**arguments, "limit": limit})
    total, is_any_unchanged = found.tuples[0][:2] if found else (0, False)
    return Rows(found.columns[2:], (row[2:] for row in found.tuples)), total, is_any_unchanged


def _timing_arguments(
    db: Client, baseline: RunRef, run: RunRef, thresholds: Thresholds
) -> dict[str, object]:
    of_ops = thresholds.given(without=("min_step_change", "run_noise"))
    return run_pair(db, baseline, run) | of_ops


def run_pair(db: Client, baseline: RunRef, run: RunRef) -> dict[str, object]:
    return {"baseline": resolve(db, baseline).name, "run": resolve(db, run).name}


def select_from(function: str, arguments: Mapping[str, object]) -> sql.Composed:
    """A call with named arguments, so that the others keep their defaults."""
    named = (
        sql.SQL("{} => {}").format(sql.Identifier(name), sql.Placeholder(name))
        for name in arguments
    )
    return sql.SQL("SELECT * FROM {}({})").format(
        sql.Identifier(function), sql.SQL(", ").join(named)
    )


def _on_time(figures: Mapping[str, Row], ops: Rows, *, is_any_unchanged: bool) -> Iterator[str]:
    profiled, dumped = figures.get("step_time"), figures.get("dump_step_time")
    if dumped and dumped["verdict"] != "unknown" and not ops:
        yield _on_step("Under the debugger, whose times are noisy, the step", dumped, "")
    elif profiled and dumped and profiled["verdict"] == dumped["verdict"] == "unknown":
        yield "Times cannot be compared: one run was profiled and the other ran under the debugger."
    elif step := profiled or dumped:
        yield _on_step("The step", step, _cause(figures, step["verdict"]))
    else:
        yield "Neither run has timings; `tfarchive record --mode profile` captures them."

    shift = figures.get("run_wide_shift")
    is_shifted = shift is not None and shift["verdict"] != "unchanged"
    if shift and is_shifted:
        yield (
            f"There is a run-wide shift: all ops alike are about {_pace(shift)},"
            " which points to the machine or its load."
        )
    changed = {v: [op for op in ops if op["verdict"] == v] for v in ("slower", "faster")}
    for verdict, found in changed.items():
        if len(found) == 1:
            yield f"{found[0]['op_name']} is {_pace(found[0])}."
        elif found:
            yield f"{len(found):,} ops are {verdict}: {_names(found)}."
    if not any(changed.values()) and is_any_unchanged:
        yield "No op stands out from it." if is_shifted else "No op is slower or faster."


def _on_step(subject: str, step: Row, cause: str) -> str:
    if step["verdict"] in ("slower", "faster"):
        return f"{subject} is {_pace(step)}{cause}."
    if step["verdict"] == "unchanged" and step["note"]:
        return f"{subject} measures {_pace(step)}, but that is within the noise."
    if step["verdict"] == "unchanged":
        return f"{subject} time is unchanged."
    return f"{subject} time cannot be judged. {step['note']}"


def _cause(figures: Mapping[str, Row], verdict: str) -> str:
    """Only where a GPU was traced is there more than one part to put a change down to."""
    parts = [figures[metric] for metric in _PARTS if metric in figures]
    moved = [part for part in parts if part["verdict"] == verdict]
    if len(parts) < 2 or not moved or verdict not in ("slower", "faster"):
        return ""
    moved.sort(key=lambda part: -abs(part["run_value"] - part["baseline_value"]))
    return f", through {' and '.join(_PARTS[part['metric']] for part in moved)}"


def _on_memory(figures: Mapping[str, Row], ops: Rows) -> Iterator[str]:
    totals = [figures[metric] for metric in _MEMORY if metric in figures]
    if changed := [total for total in totals if total["verdict"] in ("grown", "shrunk")]:
        total = changed[0]
        growth = _growth(total["baseline_value"], total["run_value"])
        yield f"{_MEMORY[total['metric']]} {growth}."
    grown = [op for op in ops if op["memory_verdict"] == "grown"]
    grown.sort(key=lambda op: op["baseline_bytes"] - op["run_bytes"])
    if len(grown) == 1:
        growth = _growth(grown[0]["baseline_bytes"], grown[0]["run_bytes"])
        yield f"The memory of {grown[0]['op_name']} {growth}."
    elif grown:
        yield f"{len(grown):,} ops allocate more: {_names(grown)}."


def _names(ops: list[Row]) -> str:
    more = f" and {len(ops) - _OPS_NAMED:,} more" if len(ops) > _OPS_NAMED else ""
    return ", ".join(op["op_name"] for op in ops[:_OPS_NAMED]) + more


def _pace(row: Row) -> str:
    if row["change"] is None or row["change"] <= -1:
        return str(row["verdict"])
    factor = max(1 + row["change"], 1 / (1 + row["change"]))
    amount = f"{factor:.1f} times" if factor >= 1.5 else f"{abs(row['change']):.0%}"
    return f"{amount} {'slower' if row['change'] > 0 else 'faster'}"


def _growth(before: float, after: float) -> str:
    if after < before:
        return f"shrank by {1 - after / before:.0%}"
    if not before:
        return "grew from nothing"
    factor = after / before
    return f"grew {factor:.1f} times" if factor >= 1.5 else f"grew by {factor - 1:.0%}"
