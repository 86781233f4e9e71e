"""Gathers what is wrong with a run, once its origins of inf and NaN are known."""

from archive.analysis.faults.causes import fault_findings
from archive.analysis.faults.finding import Finding, Kind
from archive.analysis.faults.layers import Layers
from archive.analysis.faults.moments import Moments
from archive.analysis.faults.placing import mark_hidden_harm, place_origins
from archive.analysis.faults.run_rows import RunRows
from archive.analysis.faults.trainings import distinct, read_trainings
from archive.analysis.learning.rules import warnings_of
from archive.analysis.learning.structure import double_softmax
from archive.analysis.learning.zero_counts import ZeroCounts
from archive.analysis.marks import Marks
from archive.db.copy import copy_rows
from archive.db.tables.findings import run_findings

_STATE = """
    SELECT pruned_at IS NOT NULL, EXISTS (SELECT FROM run_findings WHERE run_id = r.run_id),
        EXISTS (SELECT FROM origins WHERE run_id = r.run_id), graph_ops > 0
    FROM runs AS r JOIN run_totals USING (run_id) WHERE run_id = %s
"""


def find_findings(marks: Marks) -> None:
    """Stores the run's findings. A pruned run keeps those that it has."""
    connection, run_id = marks.connection, marks.run_id
    [(is_pruned, has_findings, has_origins, has_graphs)] = connection.execute(_STATE, [run_id])
    if is_pruned and has_findings:
        return
    of_run = RunRows(connection, run_id)
    trainings = read_trainings(of_run)
    layers = Layers(marks, is_noted=any(t.layers for t in trainings.values()))
    moments = Moments(marks, is_noted=any(t.observations for t in trainings.values()))
    if has_origins:
        mark_hidden_harm(connection, run_id, trainings)
        place_origins(connection, run_id, layers, moments)
    faults = fault_findings(of_run, trainings, layers)

    # A training that a fault has ruined has dead units and no gradients too.
    ruined = {each.function for each in faults if each.phase in ("train", None)}
    warnings: list[Finding] = []
    for training in distinct(trainings):
        if training.is_training and training.function not in ruined:
            warnings += warnings_of(training, [t for t in distinct(trainings) if t is not training])
    if has_graphs:
        warnings += double_softmax(marks, trainings, layers)
        if not ruined:
            counts = ZeroCounts(marks, layers, moments)
            warnings += [*counts.findings(), *(() if trainings else counts.untrained())]
    warnings.sort(key=lambda each: (list(Kind).index(each.kind), each.step or 0))

    columns = [column.name for column in run_findings.columns][2:]
    distinct_findings = {(f.function, f.summary, f.line, f.phase): f for f in (*faults, *warnings)}
    rows = [
        (run_id, position, *(_stored(getattr(each, name)) for name in columns))
        for position, each in enumerate(distinct_findings.values())
    ]
    connection.execute("DELETE FROM run_findings WHERE run_id = %s", [run_id])
    copy_rows(connection, run_findings, rows)


def _stored(value: object) -> object:
    return (
        list(value)
        if isinstance(value, tuple)
        else str(value)
        if isinstance(value, Kind)
        else value
    )
