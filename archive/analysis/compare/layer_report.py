"""Compares two runs in the model's own terms: their findings, then their layers' figures."""

from collections.abc import Iterator

from archive.analysis.compare.comparison import Conclusion, Part
from archive.analysis.compare.report import listed
from archive.analysis.faults.finding import Finding, Kind
from archive.analysis.faults.queries import read_findings
from archive.analysis.runs.references import Run
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.text import number, plural

# Seeds alone move a layer's gradients and updates by a factor of two or three.
_TIMES = 10
_FINDINGS_SHOWN = 2
NOT_COMPARED = "Not compared: it takes two trainings that `tfarchive record` replayed."

# Over the steps that both have, since gradients shrink as a training goes on.
_LAYERS = """
    WITH shared AS (
        SELECT min(last) AS step, count(*) AS runs FROM (
            SELECT max(step) AS last FROM observed_steps
            WHERE run_id IN (%(baseline)s, %(run)s) AND phase = 'train' GROUP BY run_id
        ) AS each_run
    )
    SELECT layer, b.layer_type AS baseline_type, r.layer_type AS run_type,
        b.gradient AS baseline_gradient, r.gradient AS run_gradient,
        b.relative_update AS baseline_update, r.relative_update AS run_update
    FROM _layer_levels(%(baseline)s, (SELECT step FROM shared WHERE runs = 2)) AS b
    FULL JOIN _layer_levels(%(run)s, (SELECT step FROM shared WHERE runs = 2)) AS r USING (layer)
    ORDER BY coalesce(r.layer_position, b.layer_position), layer
"""


def compare_layers(db: Client, baseline: Run, run: Run) -> tuple[Rows, Conclusion | None]:
    """Gives each layer's usual figures in both, and a conclusion if there is anything to say."""
    rows = db.query(_LAYERS, {"baseline": baseline.run_id, "run": run.run_id})
    new, gone = (
        [each for each in read_findings(db, one.run_id, [other.run_id]) if _counts(each, rows)]
        for one, other in ((run, baseline), (baseline, run))
    )
    said = [f"New: {each.summary}" for each in new[:_FINDINGS_SHOWN]]
    if len(new) > _FINDINGS_SHOWN:
        said.append(f"`why --baseline` has {len(new) - _FINDINGS_SHOWN} more.")
    said += [f"Only in the baseline: {each.summary}" for each in gone[:1]]
    told = {each.layer for each in (*new, *gone)}
    said += _changes([row for row in rows if row["layer"] not in told], with_figures=not said)
    if said:
        return rows, Conclusion(Part.LAYERS, " ".join(said), True)
    alike = f"{plural(len(rows), 'layer')} matched; no gradient or update differs tenfold."
    return rows, Conclusion(Part.LAYERS, alike, False) if rows else None


def _counts(finding: Finding, layers: Rows) -> bool:
    """Without replays or a layer to name, the other parts say it better."""
    return bool(finding.is_new and finding.kind is not Kind.CRASHED and (layers or finding.layer))


def _changes(rows: list[Row], with_figures: bool) -> Iterator[str]:
    if added := [row["layer"] for row in rows if row["baseline_type"] is None]:
        yield f"Added: {listed(added)}."
    if removed := [row["layer"] for row in rows if row["run_type"] is None]:
        yield f"Removed: {listed(removed)}."
    both = [row for row in rows if row["baseline_type"] and row["run_type"]]
    retyped = (row for row in both if row["baseline_type"] != row["run_type"])
    if changed := [f"{r['layer']} ({r['baseline_type']} > {r['run_type']})" for r in retyped]:
        yield f"Of another class: {listed(changed)}."
    for figure in ("gradient", "update") if with_figures else ():
        pairs = {r["layer"]: (r[f"baseline_{figure}"], r[f"run_{figure}"]) for r in both}
        if apart := [
            f"{layer} ({number(pair[0], 2)} > {number(pair[1], 2)})"
            for layer, pair in pairs.items()
            if None not in pair and max(pair) > _TIMES * min(pair)
        ]:
            yield f"The usual {figure} differs more than tenfold in {listed(apart, 3)}."
