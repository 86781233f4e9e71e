"""Facts about a whole run that no single record gives.

Each stage is a function of the run's stored rows alone, so the result does not depend on how, or
in how many goes, those rows arrived. Stages run in order, and may read what earlier ones wrote.
When a change alters what a stage gives, raise ANALYSIS_VERSION.

A growing run is analysed at every poll, so no stage should read all of it each time. A stage is
either skipped while its sources are unchanged, or takes the run's marks and goes on from them.
"""

from collections.abc import Callable

from archive.analysis.compare.op_keys import assign_op_keys
from archive.analysis.faults.origins import find_origins
from archive.analysis.history.series import analyse_series
from archive.analysis.learning.stage import find_findings
from archive.analysis.marks import Marks, Source
from archive.analysis.metrics.rollups import roll_up_metrics
from archive.analysis.profiles.dump_figures import roll_up_dump
from archive.analysis.profiles.rollups import roll_up_timings
from archive.analysis.profiles.stage import analyse_profiles
from archive.analysis.runs.caveats import find_caveats
from archive.analysis.runs.sizes import measure_size
from archive.analysis.tensors.digests import complete_digests
from archive.analysis.tensors.labels import label_graphs, resolve_eager_devices
from archive.analysis.tensors.steps import assign_steps
from archive.analysis.tensors.user_frames import find_user_frames
from archive.db import citus
from archive.db.analysis_version import ANALYSIS_VERSION, IS_OUTDATED
from archive.db.database import Connection
from archive.db.statistics import planning_without

Stage = Callable[[Marks], None]
Work = Callable[[Connection, int], None]


def _when_changed(work: Work, *reads: Source) -> Stage:
    """Skips the work while all that it reads, itself or through earlier stages, is unchanged.

    Work that names no source is done only in a whole analysis.
    """

    def run(marks: Marks) -> None:
        marks.result(
            work.__name__, marks.basis(*reads), lambda: work(marks.connection, marks.run_id)
        )

    return run


def _of_program(work: Work) -> Stage:
    stage = _when_changed(work, Source.PROGRAM)
    return lambda marks: stage(marks) if marks.set_ids else None


_STAGES: tuple[Stage, ...] = (
    assign_steps,
    _when_changed(complete_digests),
    _of_program(find_user_frames),
    _of_program(label_graphs),
    _of_program(resolve_eager_devices),
    _when_changed(analyse_profiles, Source.PROFILES),
    roll_up_metrics,
    find_caveats,
    _when_changed(assign_op_keys, Source.PROGRAM, Source.PROFILES),
    find_origins,
    find_findings,
    _when_changed(roll_up_timings, Source.PROGRAM, Source.PROFILES),
    roll_up_dump,
    analyse_series,
    measure_size,
)


def analyse(connection: Connection, run_id: int) -> None:
    """Analyses the run again, if rows have arrived since. Hold the run's lock."""
    with connection.transaction():
        if _analyse_if(connection, run_id, f"NOT is_settled OR {IS_OUTDATED}"):
            connection.execute("UPDATE runs SET is_settled = true WHERE run_id = %s", [run_id])


def reanalyse(connection: Connection, run_id: int) -> bool:
    """Analyses the run again, if an older version analysed it. Hold the run's lock."""
    with connection.transaction():
        return _analyse_if(connection, run_id, IS_OUTDATED)


def _analyse_if(connection: Connection, run_id: int, condition: str) -> bool:
    due = f"SELECT {IS_OUTDATED} FROM runs WHERE run_id = %s AND ({condition})"
    if (found := connection.execute(due, [run_id]).fetchone()) is None:
        return False
    citus.await_commits(connection, run_id)
    marks = Marks(connection, run_id)
    if found[0]:
        marks.forget()
    # The planner takes a new run for one row in each table, and its loops would then take minutes.
    with planning_without(connection, "nestloop"):
        for stage in _STAGES:
            stage(marks)
    marks.save()
    connection.execute(
        "UPDATE runs SET analysis_version = %s WHERE run_id = %s", [ANALYSIS_VERSION, run_id]
    )
    return True
