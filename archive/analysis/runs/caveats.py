"""Works out what a run's data cannot show, and which setting would have captured it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from enum import StrEnum, auto
from typing import Any

from archive.analysis.marks import Marks
from archive.analysis.runs.capture_gaps import CaptureGap, capture_gaps
from archive.analysis.runs.tallies import Tally, tally_executions, tally_values
from archive.db.copy import copy_rows
from archive.db.database import Connection
from archive.db.tables.runs import caveats
from archive.formats.dumps.journal import JOURNAL_SUFFIX
from archive.formats.dumps.summaries import Mode, mode_name
from archive.formats.endings import ProgramOutcome

_DEFAULT_RING_SIZE = 1000
_FILES_IN_A_SET = 6
_HEALTH_MODES = {
    mode.name
    for mode in (
        Mode.CURT_HEALTH,
        Mode.CONCISE_HEALTH,
        Mode.FULL_HEALTH,
        Mode.FULL_NUMERICS,
        Mode.FULL_TENSOR,
    )
}
# Ops that yield floats whatever their input. One without health shows that a filter was on.
_FLOAT_OPS = [
    *("Conv2D", "Exp", "Log", "LogSoftmax", "Log1p", "RealDiv", "Rsqrt", "Sigmoid"),
    *("Softmax", "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"),
    *("Sqrt", "Tanh", "MatMul", "BiasAdd", "Relu"),
]

_USE_HEALTH = 'Pass tensor_debug_mode="FULL_HEALTH" to enable_dump_debug_info.'
_NO_RING = "Pass circular_buffer_size=-1 to enable_dump_debug_info."
_NO_FILTER = "Leave out op_regex and tensor_dtypes, and use FULL_TENSOR for complex numbers."
_FLUSH = "If the job is still running, ingest again later; `tfarchive record` flushes regularly."
_MAKE_ROOM = "If it lacked room, point TMPDIR or --keep at a larger disk, or use a smaller --mode."


class CaveatKind(StrEnum):
    """The stored kinds. The view run_caveats adds those that can change without an ingest."""

    RECORDING_FAILED = auto()
    UNFINISHED_RECORDING = auto()
    UNFINISHED_FILE = auto()
    MISSING_FILES = auto()
    NO_RECORDS = auto()
    NO_HEALTH = auto()
    FILTERED = auto()
    VALUES_LEFT_OUT = auto()
    RING_BUFFER = auto()
    MISSING_TRACES = auto()
    UNRESOLVED_OPS = auto()
    COUNTED_STEPS = auto()
    UNFINISHED_CALL = auto()
    UNTRACED_FUNCTION = auto()
    UNCERTAIN_STEPS = auto()
    COMPILED = auto()
    NOT_REPLAYED = auto()
    REPLAY_DIFFERS = auto()
    EMPTY_PROFILES = auto()
    NO_TIMINGS = auto()


# What is left to say of a dump that breaks off, where its ending gives the cause.
_CUT_SHORT: dict[str, str] = {
    CaveatKind.UNFINISHED_FILE: "The last record is cut off.",
    CaveatKind.NO_RECORDS: "No op had been recorded.",
    CaveatKind.MISSING_TRACES: "Traces are missing for some calls.",
    CaveatKind.UNRESOLVED_OPS: "Some traced ops have no creation record, so no type or stack.",
    CaveatKind.UNFINISHED_CALL: "The last call did not return, so its later ops are missing.",
}


@dataclass(frozen=True)
class Caveat:
    kind: CaveatKind | CaptureGap
    detail: str
    remedy: str | None
    hides_faults: bool


def find_caveats(marks: Marks) -> None:
    """Replaces the run's rows in `caveats`."""
    connection, run_id = marks.connection, marks.run_id
    run = _Run(connection, run_id)
    found = [*_of_files(run), *_of_run_metadata(run)]
    found += (Caveat(*gap, hides_faults=False) for gap in capture_gaps(connection, run_id))
    if marks.set_ids:
        tallies = tally_executions(marks)
        found += [*_of_health(run, tallies), *_of_values(marks), *_of_lost_records(run, tallies)]
        found += [*_of_calls(run), *_of_replays(run)]
    for outcome, failure in run.rows(
        "SELECT outcome, recording_failure FROM endings WHERE run_id = %(run)s"
    ):
        found = list(_knowing_the_ending(found, ProgramOutcome(outcome), failure))
    connection.execute("DELETE FROM caveats WHERE run_id = %s", [run_id])
    copy_rows(connection, caveats, [(run_id, *astuple(each)) for each in found])


@dataclass(frozen=True)
class _Run:
    """Runs queries in which %(run)s stands for one run."""

    connection: Connection
    run_id: int

    def rows(self, query: str, **parameters: Any) -> list[tuple[Any, ...]]:
        return self.connection.execute(query, {"run": self.run_id, **parameters}).fetchall()

    def column(self, query: str, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(query, **parameters)]

    def value(self, query: str, **parameters: Any) -> Any:
        return self.column(query, **parameters)[0]


def _knowing_the_ending(
    found: list[Caveat], outcome: ProgramOutcome, failure: str | None
) -> Iterator[Caveat]:
    """Replaces the guesses at why a dump breaks off with what `record` knows."""
    if failure:
        detail = f"Only part of the program was recorded: {failure}."
        yield Caveat(CaveatKind.RECORDING_FAILED, detail, _MAKE_ROOM, hides_faults=True)
        # That explains every gap, and their own remedies would mislead.
        yield from (each for each in found if not each.hides_faults)
        return
    if outcome is ProgramOutcome.UNFINISHED:
        detail = "The program is still running, or `tfarchive record` was killed with it."
        yield Caveat(CaveatKind.UNFINISHED_RECORDING, detail, None, hides_faults=True)
    for each in found:
        detail = _CUT_SHORT.get(each.kind, "")
        yield replace(each, detail=detail, remedy=None) if detail else each


def _of_files(run: _Run) -> Iterator[Caveat]:
    if cut := run.column(
        "SELECT DISTINCT kind FROM files WHERE run_id = %(run)s AND unread_bytes > 0 ORDER BY 1"
    ):
        detail = f"The job was killed or is still writing: a record is cut off in {', '.join(cut)}."
        yield Caveat(CaveatKind.UNFINISHED_FILE, detail, _FLUSH, hides_faults=cut != ["events"])
    if missing := run.value(
        "SELECT (SELECT count(*) FROM file_sets WHERE run_id = %(run)s) * %(each)s - count(set_id)"
        " FROM files WHERE run_id = %(run)s AND kind <> %(journal)s",
        each=_FILES_IN_A_SET,
        journal=JOURNAL_SUFFIX,
    ):
        detail = f"The dump lacks {missing} of its files."
        remedy = "Copy all six tfdbg_events files of each prefix, and ingest again."
        yield Caveat(CaveatKind.MISSING_FILES, detail, remedy, hides_faults=True)


def _of_health(run: _Run, tallies: Sequence[Tally]) -> Iterator[Caveat]:
    traced = run.column("SELECT DISTINCT mode FROM outputs WHERE run_id = %(run)s")
    modes = {*(mode_name(each.mode) for each in tallies), *traced}
    if not modes:
        detail = (
            "The dump has no executions or traces: the job has only just begun, or was killed"
            " with its records still in the ring buffer."
        )
        yield Caveat(CaveatKind.NO_RECORDS, detail, _NO_RING, hides_faults=True)
    elif without := modes - _HEALTH_MODES:
        detail = f"Recorded in {', '.join(sorted(without))} mode, which says nothing of inf or NaN."
        yield Caveat(CaveatKind.NO_HEALTH, detail, _USE_HEALTH, hides_faults=True)
    elif not run.rows(
        "SELECT FROM outputs WHERE run_id = %(run)s AND checked_count > 0"
        " AND (dtype IS NULL OR dtype ~ 'float|complex') LIMIT 1"
    ):
        detail = "No floating-point tensor was recorded."
        yield Caveat(CaveatKind.FILTERED, detail, _NO_FILTER, hides_faults=True)
    elif unseen := run.column(
        """
        SELECT DISTINCT op_type FROM ops
        WHERE run_id = %(run)s AND op_type = ANY(%(types)s)
            AND (kind = 'eager' OR kind = 'graph' AND graph_id IN (
                SELECT graph_id FROM ops WHERE run_id = %(run)s AND kind = 'call')
                -- Unfiltered, `record` leaves out only the ops that a function does not run.
                AND NOT EXISTS (SELECT FROM endings WHERE run_id = %(run)s AND NOT is_filtered))
            AND op_id NOT IN (
                SELECT op_id FROM outputs WHERE run_id = %(run)s AND checked_count > 0)
        ORDER BY 1
        """,
        types=_FLOAT_OPS,
    ):
        detail = f"Some ops ran and left no health, such as {', '.join(unseen[:3])}."
        yield Caveat(CaveatKind.FILTERED, detail, _NO_FILTER, hides_faults=True)


def _of_values(marks: Marks) -> Iterator[Caveat]:
    if left_out := tally_values(marks).left_out:
        detail = f"Values too large to keep have their statistics alone ({left_out:,} of them)."
        remedy = "Delete the run, and ingest it with --restore and a greater --max-value-size."
        yield Caveat(CaveatKind.VALUES_LEFT_OUT, detail, remedy, hides_faults=False)


def _shortfalls(run: _Run, tallies: Sequence[Tally]) -> list[int]:
    """For each function that was called and traced, how many of its calls lack traces."""
    calls: Counter[tuple[int, str | None]] = Counter()
    for each in tallies:
        if each.is_call and each.graph_id:
            calls[each.set_id, each.graph_id] += each.executions
    # An op of a called function is traced exactly once on each call.
    traced = run.rows(
        """
        SELECT set_id, graph_id, min(traces)::bigint FROM (
            SELECT set_id, graph_id, sum(tensor_count) AS traces
            FROM outputs AS o JOIN ops USING (run_id, op_id)
            WHERE run_id = %(run)s AND o.kind = 'graph' GROUP BY set_id, graph_id, op_id, slot
        ) AS each_output
        WHERE graph_id NOT IN (
            SELECT graph_id FROM step_graphs WHERE run_id = %(run)s AND method <> 'traced')
        GROUP BY 1, 2
        """
    )
    return [max(calls[key] - row[2], 0) for row in traced if (key := (row[0], row[1])) in calls]


def _of_lost_records(run: _Run, tallies: Sequence[Tally]) -> Iterator[Caveat]:
    compared = _shortfalls(run, tallies)
    shortfall = sum(compared)
    counts = dict(
        run.rows(
            "SELECT kind, max(next_seq) FROM files WHERE run_id = %(run)s"
            " AND kind IN ('execution', 'graph_execution_traces') GROUP BY kind"
        )
    )
    executions, traces = counts.get("execution", 0), counts.get("graph_execution_traces", 0)
    may_have_ring = not run.rows("SELECT FROM endings WHERE run_id = %(run)s")
    if may_have_ring and executions == _DEFAULT_RING_SIZE and traces <= _DEFAULT_RING_SIZE:
        detail = (
            "Exactly 1,000 executions, the size of the default ring buffer: earlier ones were"
            " probably dropped, and steps count from the first that was kept."
        )
        yield Caveat(CaveatKind.RING_BUFFER, detail, _NO_RING, hides_faults=True)
    elif may_have_ring and traces == _DEFAULT_RING_SIZE and (shortfall or not compared):
        detail = (
            "Exactly 1,000 traces, the size of the default ring buffer: earlier ones were"
            " probably dropped."
        )
        yield Caveat(CaveatKind.RING_BUFFER, detail, _NO_RING, hides_faults=True)
    elif shortfall:
        detail = f"Traces are missing for some calls ({shortfall:,} or more of them)."
        remedy = f"{_NO_RING} If that is set, the job was killed or is still running."
        yield Caveat(CaveatKind.MISSING_TRACES, detail, remedy, hides_faults=True)
    if unnamed := run.value(
        "SELECT count(*) FROM ops WHERE run_id = %(run)s AND kind = 'graph' AND op_type IS NULL"
    ):
        detail = f"Some traced ops have no creation record, so no type or stack ({unnamed:,})."
        yield Caveat(CaveatKind.UNRESOLVED_OPS, detail, _FLUSH, hides_faults=True)


def _of_calls(run: _Run) -> Iterator[Caveat]:
    in_tail = run.column(
        """
        SELECT DISTINCT graph_id IN (
            SELECT graph_id FROM debugged_graphs WHERE run_id = %(run)s AND outer_graph_id IS NULL)
        FROM outputs JOIN ops USING (run_id, op_id)
        WHERE run_id = %(run)s AND tail_count > 0 AND last_step IS NOT NULL
        """
    )
    if True in in_tail:
        detail = "A Session records no calls, so a step here is an op's n-th execution."
        yield Caveat(CaveatKind.COUNTED_STEPS, detail, None, hides_faults=False)
    elif in_tail:
        detail = "Traces follow the last recorded call: a call raised, or had not returned."
        yield Caveat(CaveatKind.UNFINISHED_CALL, detail, None, hides_faults=True)
    for name in run.column(
        "SELECT compiled_function FROM endings"
        " WHERE run_id = %(run)s AND compiled_function IS NOT NULL"
    ):
        detail = f"XLA compiled {name}, so the ops inside it were not recorded."
        yield Caveat(CaveatKind.COMPILED, detail, "Leave out --mode.", hides_faults=True)
    if untraced := run.column(
        "SELECT DISTINCT op_type FROM ops WHERE run_id = %(run)s AND kind = 'call'"
        " AND graph_id IS NULL AND op_type !~ '__(forward|backward)_' ORDER BY 1"
    ):
        detail = f"Only the results of {', '.join(untraced[:3])} were recorded, not the ops inside."
        remedy = "Call enable_dump_debug_info before any tf.function is first called."
        yield Caveat(CaveatKind.UNTRACED_FUNCTION, detail, remedy, hides_faults=True)
    if run.value(
        "SELECT count(*) FROM problems AS p JOIN files AS f ON f.file_id = p.source_id"
        " WHERE f.run_id = %(run)s AND f.kind = 'execution' AND p.byte_offset IS NOT NULL"
    ):
        detail = "Executions were lost to damage, so the steps after it may be numbered too low."
        yield Caveat(CaveatKind.UNCERTAIN_STEPS, detail, None, hides_faults=False)


def _of_replays(run: _Run) -> Iterator[Caveat]:
    for function, method, reason in run.rows(
        "SELECT function, method, reason FROM step_graphs WHERE run_id = %(run)s"
        " AND method IN ('unrecorded', 'watched') ORDER BY method, wall_time LIMIT 1"
    ):
        is_lost = method == "unrecorded"
        what = "Nothing" if is_lost else "Nothing but the results and variables"
        detail = f"{what} of {function} could be recorded, since {reason}."
        yield Caveat(CaveatKind.NOT_REPLAYED, detail, None, hides_faults=is_lost)
    for function, step, difference in run.rows(
        "SELECT function, step, difference FROM observed_steps AS s"
        " JOIN step_graphs USING (run_id, graph_id) WHERE run_id = %(run)s"
        " AND difference IS NOT NULL AND method = 'replayed'"
        " ORDER BY s.reason = 'scheduled', seq LIMIT 1"
    ):
        detail = (
            f"The replay of step {step} of {function} differs from the real step: {difference}."
        )
        remedy = (
            "A replay fuses no ops, and cannot repeat every random number;"
            " --mode full_health traces the real steps."
        )
        yield Caveat(CaveatKind.REPLAY_DIFFERS, detail, remedy, hides_faults=False)


def _of_run_metadata(run: _Run) -> Iterator[Caveat]:
    if run.rows("SELECT FROM profiles WHERE run_id = %(run)s AND is_capture LIMIT 1"):
        return  # The capture has the timings that its RunMetadata may lack.
    [(profiles, empty, timed)] = run.rows(
        """
        SELECT count(*), count(*) FILTER (WHERE node_stats = 0 AND profile_id NOT IN (
                SELECT profile_id FROM graph_uses WHERE run_id = %(run)s
                UNION SELECT profile_id FROM profile_costs WHERE run_id = %(run)s)),
            count(*) FILTER (WHERE node_stats > 0)
        -- Keras logs its graph in this form unasked, so nobody expects timings of it.
        FROM profiles WHERE run_id = %(run)s
            AND NOT (carrier = 'graph_run_metadata_graph' AND tag ~ '^batch_[0-9]+$')
        """
    )
    if empty:
        detail = f"Some RunMetadata records are empty ({empty:,} of {profiles:,})."
        remedy = (
            "Call tf.summary.trace_on before a function's first call, or give Session.run"
            " RunOptions(trace_level=FULL_TRACE)."
        )
        yield Caveat(CaveatKind.EMPTY_PROFILES, detail, remedy, hides_faults=False)
    if profiles > empty and not timed:
        detail = "The RunMetadata holds no timings, which TensorFlow 2 never puts there."
        remedy = "Take a capture with tf.profiler, or with `tfarchive record --mode profile`."
        yield Caveat(CaveatKind.NO_TIMINGS, detail, remedy, hides_faults=False)
