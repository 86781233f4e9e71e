"""The Archive class: a short method for each question, which calls its topic's function."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from archive.administration import (
    distribute_archive,
    grant_read,
    stop_server,
    upgrade_archive,
)
from archive.analysis.check.delivery import Deliveries, send_news
from archive.analysis.check.destinations import destinations
from archive.analysis.check.new_runs import NewChecks, check_new_runs, list_check_results
from archive.analysis.check.queries import check_run
from archive.analysis.check.result import CheckResult
from archive.analysis.check.scope import Scope
from archive.analysis.compare.comparison import Comparison, SourceDiff, TimeComparison
from archive.analysis.compare.queries import (
    compare_metrics,
    compare_parts,
    compare_source,
    compare_time,
    pair_rows,
)
from archive.analysis.compare.thresholds import DEFAULTS, Thresholds
from archive.analysis.faults.diagnosis import Diagnosis
from archive.analysis.faults.queries import (
    diagnose,
    fault_verdicts,
    findings,
    nonfinite_origins,
    recurring_faults,
)
from archive.analysis.filters import Filter, StepRange, Steps
from archive.analysis.history.queries import series_history
from archive.analysis.history.trends import HistoryReport
from archive.analysis.learning.queries import layer_health
from archive.analysis.metrics.overlays import Sweep, curves, sweep
from archive.analysis.metrics.queries import list_params, list_points, list_series
from archive.analysis.profiles.memory import memory_at_peak, memory_peaks
from archive.analysis.profiles.queries import Breakdown, profile_run, step_times, typical_step
from archive.analysis.runs.editing import read_tags, rename_run, set_tags
from archive.analysis.runs.queries import (
    called_functions,
    list_problems,
    list_runs,
    show_run,
)
from archive.analysis.runs.references import Run, RunRef, resolve
from archive.analysis.tensors.executions import list_executions, op_stack
from archive.analysis.tensors.heat_maps import HeatMap, MapRequest, heat_map
from archive.analysis.tensors.neighbourhoods import Neighbourhood, TensorRequest, neighbourhood
from archive.analysis.tensors.queries import list_tensors, tensor_value
from archive.analysis.tensors.sources import read_source
from archive.db.client import Client, Params
from archive.db.database import Connection, Database
from archive.db.rows import Row, Rows
from archive.db.schema import SchemaState
from archive.db.status import DatabaseStatus, client_url, database_status
from archive.db.user_queries import run_user_query
from archive.export.queries import dot_graph, perfetto_trace
from archive.ingest.catching_up import catch_up
from archive.ingest.entry_points import (
    IngestChoices,
    Location,
    caveats_of,
    ingest_paths,
    watch_paths,
)
from archive.ingest.monitoring import IngestStatus, ingest_status, list_ingests
from archive.record.report import Recorded
from archive.record.settings import Mode, Settings
from archive.retention.deleting import delete_run, set_pinned

if TYPE_CHECKING:
    import sqlalchemy as sa
    from numpy.typing import NDArray

    from archive.ingest.entry_points import Poll
    from archive.ingest.progress import Progress
    from archive.ingest.report import IngestReport
    from archive.retention.pruning import PruneReport
    from archive.retention.space import Reclaimed
    from archive.retention.verification import Verdicts


class Archive:
    """An archive of TensorFlow runs. It connects on first use; close it, or use `with`.

    `db` is a PostgreSQL URL. Without one it is TFARCHIVE_DB, else the private server.
    On connecting, it brings runs with an older analysis up to date, and tells `notify`. If it may
    not write, it tells `notify` that they are older, or without one gives a warning.
    """

    def __init__(
        self,
        db: str | Database | None = None,
        *,
        require_db: bool = False,
        home: str | Path | None = None,
        read_only: bool = False,
        notify: Callable[[str], None] | None = None,
    ) -> None:
        if not isinstance(db, Database):
            db = Database.resolve(db, home=home, allow_private=not require_db)
        self._db = Client(db, is_read_only=read_only, notify=notify, on_connect=catch_up)

    @classmethod
    def using(cls, connection: Connection) -> Self:
        """Makes an archive on a connection from `Database.connect`, which the caller closes."""
        archive = cls.__new__(cls)
        archive._db = Client(connection)
        return archive

    @property
    def database(self) -> Database:
        """Where the archive is. Asking does not connect."""
        return self._db.database

    @property
    def engine(self) -> "sa.Engine":
        """A SQLAlchemy engine on the archive, for `pandas.read_sql` and your own Core queries.

        Views and tables need no schema prefix. It can write, unless the archive is `read_only`.
        """
        return self._db.engine

    @property
    def metadata(self) -> "sa.MetaData":
        """The archive's tables as SQLAlchemy declares them, by names such as `tfarchive.runs`."""
        from archive.db.tables import metadata  # SQLAlchemy is slow to import.

        return metadata

    def close(self) -> None:
        """Closes the connections, the engine's too. The next question opens a new one."""
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Archive in {self._db.place}>"

    # Runs

    def resolve(self, run: RunRef, *, exact: bool = False) -> Run:
        """Finds a run by name, id, `latest` or `latest~N`; unless `exact`, by a prefix too."""
        return resolve(self._db, run, exact=exact)

    def runs(
        self,
        prefix: str = "",
        *,
        tags: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        health: str | None = None,
        where: str | Sequence[str] = (),
        sort: str | None = None,
        show: str | Sequence[str] = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """Rows of `run_summary`, newest first, from `since` up to but excluding `until`.

        A run whose files do not say when it started counts from when it was archived.
        `where` ("val_loss<0.5"), `sort` ("-val_accuracy" for the greatest first) and `show` name
        metrics or parameters. Each becomes a further column; of a metric, with its last value.
        """
        where, show = ([each] if isinstance(each, str) else each for each in (where, show))
        return list_runs(
            self._db, prefix, tags, since, until, health, limit, offset, where, sort, show
        )

    def show(self, run: RunRef) -> Row:
        """The run's row of `run_summary`, with its tensor counts, devices, graphs and caveats."""
        return show_run(self._db, run)

    def metric_summary(self, run: RunRef, *, limit: int | None = None, offset: int = 0) -> Rows:
        """Rows of `metric_summary`: each scalar series with its first, last and best values."""
        return list_series(self._db, run, limit, offset)

    def metrics(
        self,
        run: RunRef,
        metric: str | None = None,
        *,
        step: Steps = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """Rows of `metrics`: the points of every series, or of one such as "val_loss"."""
        return list_points(self._db, run, metric, StepRange.of(step), limit, offset)

    def params(self, run: RunRef, *, limit: int | None = None, offset: int = 0) -> Rows:
        """Rows of `run_params`: the hyperparameters, and then the model's configuration."""
        return list_params(self._db, run, limit, offset)

    def called_graphs(self, run: RunRef) -> list[str]:
        """The graphs that were called, function by function. The most called comes first."""
        return [graph for graphs in self.called_functions(run) for graph in graphs]

    def called_functions(self, run: RunRef) -> list[list[str]]:
        """The called graphs of each function, which counts its own steps; the most called first."""
        return called_functions(self._db, run)

    def problems(
        self, run: RunRef | None = None, *, limit: int | None = None, offset: int = 0
    ) -> Rows:
        """Rows of `ingest_problems`, for one run or for the whole archive."""
        return list_problems(self._db, run, limit, offset)

    def tags(self, run: RunRef) -> dict[str, str]:
        return read_tags(self._db, run)

    def tag(
        self, run: RunRef, tags: Mapping[str, str] | None = None, *, remove: Iterable[str] = ()
    ) -> dict[str, str]:
        """Sets and removes tags, all or none, and gives those that the run then has."""
        return set_tags(self._db, run, tags or {}, remove)

    def rename(self, run: RunRef, name: str) -> Run:
        return rename_run(self._db, run, name)

    # Tensors and executions

    def tensors(
        self,
        run: RunRef,
        *,
        op: str | None = None,
        op_type: str | None = None,
        graph: str | None = None,
        step: Steps = None,
        device: str | None = None,
        nonfinite: bool = False,
        kind: str | None = None,
        seq: int | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """Rows of `tensor_health` by step and then as recorded; those without a step come first.

        `op` is an op's name or `name:slot`, with or without `graph/` before it. It, `op_type` and
        `graph` may contain `*`.
        """
        steps = StepRange.of(step)
        wanted = Filter(op, steps, device, nonfinite, kind, limit, offset, op_type, graph, seq)
        return list_tensors(self._db, run, wanted)

    def value(self, tensor: Mapping[str, Any], *, portable: bool = False) -> "NDArray[Any]":
        """The value of a row of `tensors`.

        A `portable` array has a type that a .npy file can hold: bfloat16 becomes float32.
        """
        return tensor_value(self._db, tensor, portable=portable)

    def executions(
        self,
        run: RunRef,
        *,
        op: str | None = None,
        step: Steps = None,
        device: str | None = None,
        nonfinite: bool = False,
        kind: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """Rows of `execution_details`, as recorded.

        `op` is an op's type or a called function's name, and may contain `*`.
        """
        wanted = Filter(op, StepRange.of(step), device, nonfinite, kind, limit, offset)
        return list_executions(self._db, run, wanted)

    def stack(
        self,
        run: RunRef,
        op: str | None = None,
        *,
        graph: str | None = None,
        execution: int | None = None,
        set_id: int | None = None,
    ) -> Rows:
        """Rows of `op_stacks`, outermost first, for an op by name or an execution by its seq.

        `graph` chooses between ops of one name, and `set_id` between the processes of a run.
        """
        return op_stack(self._db, run, op, graph, execution, set_id)

    def source(self, run: RunRef, file: str, *, set_id: int | None = None) -> list[str] | None:
        """A file's lines as they were when the program ran; None if the dump lacks its text.

        `set_id` chooses the process whose copy it is.
        """
        return read_source(self._db, run, file, set_id)

    def heat_map(
        self,
        run: RunRef,
        *,
        search: str = "",
        only_nonfinite: bool | None = None,
        first_step: int | None = None,
        steps: int = 32,
        focus_op_id: int | None = None,
        focus_step: int | None = None,
        limit: int = 40,
        offset: int | None = None,
    ) -> HeatMap:
        """A page of op outputs over at most `steps` steps; fewer if the steps are large.

        If any output ever held inf or NaN, only those are listed, in the order in which they
        first did. Without `first_step` and `offset`, the map opens at the focus.
        """
        request = MapRequest(
            search, only_nonfinite, first_step, steps, focus_op_id, focus_step, limit, offset
        )
        return heat_map(self._db, run, request)

    def neighbourhood(
        self,
        run: RunRef,
        *,
        step: int | None,
        output_id: int | None = None,
        op_id: int | None = None,
        slot: int | None = None,
        seq: int | None = None,
        output_key: str | None = None,
        recorded_at: datetime | None = None,
    ) -> Neighbourhood:
        """One tensor of an output, which is named by its id, or by its op and slot or key.

        With `seq` it is that record, whatever its step is by now. Otherwise it is the worst in
        `step`, which is None for tensors without one.
        """
        wanted = TensorRequest(step, output_id, op_id, slot, seq, output_key, recorded_at)
        return neighbourhood(self._db, run, wanted)

    # Time and memory

    def profile(
        self,
        run: RunRef,
        *,
        by: str = "op",
        sort: str = "time",
        step: Steps = None,
        device: str | None = None,
        depth: int = 1,
        op: str | None = None,
        phase: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """Time and memory by op, kernel, type, scope (`depth` levels) or device, largest first.

        Each figure is summed within a profile, and is the median over the `profiles` that have it.
        An op's devices of one kind add up, and so do its replicas, unless `device` picks one.
        `share` is of the ops' summed time, or of their memory if that is the `sort`.
        Without a `step`, warm-up is left out, and a large run is sampled with a notice.
        """
        wanted = Breakdown(by, sort, StepRange.of(step), device, depth, op, phase)
        return profile_run(self._db, run, wanted, limit, offset)

    def memory_peaks(self, run: RunRef) -> Rows:
        """Each allocator of a captured run, with its peak and its growth, the fullest first."""
        return memory_peaks(self._db, run)

    def memory_at_peak(self, run: RunRef, *, limit: int | None = None, offset: int = 0) -> Rows:
        """What each allocator held at its peak, by the op that allocated it."""
        return memory_at_peak(self._db, run, limit, offset)

    def typical_step(self, run: RunRef, *, step: Steps = None, phase: str | None = None) -> Row:
        """Medians of whole steps: the run's own figures, or those of the steps asked for."""
        return typical_step(self._db, run, StepRange.of(step), phase)

    def step_times(self, run: RunRef, *, most: int = 300) -> Rows:
        """`step` and `step_us` of each profile; of an even sample, if there are over `most`."""
        return step_times(self._db, run, most)

    # Faults

    def why(
        self, run: RunRef, baseline: RunRef | None = None, *, limit: int | None = 20
    ) -> Diagnosis:
        """The findings, with the ops behind them: at most `limit` origins of each verdict."""
        return diagnose(self._db, run, baseline, limit)

    def findings(
        self, run: RunRef, baseline: RunRef | None = None, *, limit: int | None = None
    ) -> Rows:
        """What is wrong with a training, in the model's own terms, the likeliest cause first."""
        return findings(self._db, run, baseline, limit)

    def layer_health(
        self, run: RunRef, *, variables: bool = False, limit: int | None = None
    ) -> Rows:
        """Each layer's gradient, update and output on each observed step; or each variable's."""
        return layer_health(self._db, run, variables, limit)

    def nonfinite_origins(
        self, run: RunRef, baseline: RunRef | None = None, *, limit: int | None = None
    ) -> Rows:
        """The rows of the SQL function. Their notices tell of a crash, and what the run hides."""
        return nonfinite_origins(self._db, run, baseline, limit)

    def recurring_faults(
        self,
        *,
        run: RunRef | None = None,
        op_type: str | None = None,
        min_runs: int = 1,
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """Faults by op type and line, the commonest first; with `run`, those that it has."""
        return recurring_faults(self._db, run, op_type, min_runs, limit, offset)

    def fault_verdicts(self, run_ids: Iterable[int]) -> dict[int, str]:
        """What `why` would conclude of each run: fault, crashed, harmless, finite or unknown."""
        return fault_verdicts(self._db, run_ids)

    # Comparing runs

    def compare(
        self,
        baseline: RunRef,
        run: RunRef,
        parts: Iterable[str] | str | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        thresholds: Thresholds = DEFAULTS,
        limit: int | None = None,
    ) -> Comparison:
        """One report on `parts`: layers, metrics, tensors, time, ops, source, context; or all.

        `limit` caps the rows of each part, and changes no count or conclusion.
        """
        return compare_parts(self._db, baseline, run, parts, rtol, atol, thresholds, limit)

    def align_ops(
        self, baseline: RunRef, run: RunRef, *, limit: int | None = None, offset: int = 0
    ) -> Rows:
        """Each op of either run, with its counterpart and how that was found."""
        return pair_rows(self._db, "align_ops", baseline, run, limit, offset)

    def compare_ops(
        self, baseline: RunRef, run: RunRef, *, limit: int | None = None, offset: int = 0
    ) -> Rows:
        """The ops that were added or removed, or changed in dtype, shape or device."""
        return pair_rows(self._db, "compare_ops", baseline, run, limit, offset)

    def compare_context(self, baseline: RunRef, run: RunRef) -> Rows:
        """What differs in parameters, version, debug mode, tags, devices and source files."""
        return pair_rows(self._db, "compare_context", baseline, run)

    def compare_metrics(
        self, baseline: RunRef, run: RunRef, thresholds: Thresholds = DEFAULTS
    ) -> Rows:
        """Each logged metric at the last step that both have, with a verdict; the worse first."""
        return compare_metrics(self._db, baseline, run, thresholds)

    def curves(
        self, runs: Iterable[RunRef], metrics: Iterable[str] = (), *, most: int | None = None
    ) -> Rows:
        """A row for each run and metric, with its `steps` and `values`, thinned to about 250.

        `metrics` are names, with `*` for any text. Of those that fit, the `most` telling count.
        """
        return curves(self._db, runs, metrics, most)

    def sweep(
        self, runs: Iterable[RunRef], metrics: Iterable[str] = (), *, sort: str | None = None
    ) -> Sweep:
        """The runs with the parameters that vary and the last values of `metrics`, the best first.

        By default these are the four main metrics, and the first of them is the one to `sort` by.
        """
        return sweep(self._db, runs, metrics, sort)

    def compare_source(self, baseline: RunRef, run: RunRef) -> tuple[SourceDiff, ...]:
        """A diff for each of the user's files that differs, as the dumps recorded them."""
        return compare_source(self._db, baseline, run)

    def compare_tensors(
        self,
        baseline: RunRef,
        run: RunRef,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        limit: int | None = None,
    ) -> Rows:
        """The outputs that differ, the first divergence first. `notices` say what was compared."""
        tensors = self.compare(baseline, run, "tensors", rtol=rtol, atol=atol, limit=limit).tensors
        assert tensors is not None
        return tensors.rows.with_notices(*tensors.notes)

    def compare_runs(
        self, baseline: RunRef, run: RunRef, thresholds: Thresholds = DEFAULTS
    ) -> Rows:
        """Step time, its parts, any run-wide shift, memory and faults, each with a verdict."""
        return pair_rows(self._db, "compare_runs", baseline, run, **thresholds.for_whole_step())

    def compare_timings(
        self,
        baseline: RunRef,
        run: RunRef,
        thresholds: Thresholds = DEFAULTS,
        *,
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """Each op on each device: the slower ones first, by time gained."""
        given = thresholds.for_ops()
        return pair_rows(self._db, "compare_timings", baseline, run, limit, offset, **given)

    def slowdown_causes(
        self, baseline: RunRef, run: RunRef, thresholds: Thresholds = DEFAULTS
    ) -> Rows:
        """What the step's time went to, the largest cause first, each with what to try."""
        return pair_rows(self._db, "slowdown_causes", baseline, run, **thresholds.for_causes())

    def compare_time(
        self,
        baseline: RunRef,
        run: RunRef,
        thresholds: Thresholds = DEFAULTS,
        *,
        limit: int | None = None,
    ) -> TimeComparison:
        """The step, causes and ops, with a conclusion. `limit` hides no change of memory."""
        return compare_time(self._db, baseline, run, thresholds, limit)

    def history(
        self,
        op: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        series: str | None = None,
        run: RunRef | None = None,
        metrics: Iterable[str] | None = None,
        last: int | None = 250,
        until: RunRef | None = None,
    ) -> HistoryReport:
        """The whole step, or the op with this name or key, over the `last` runs of each series.

        `series`, or `run` for the series of that run, picks one. With `tags`, only runs that have
        them count. `metrics` are time, memory, nonfinite and zeros, those of change_points, or
        logged ones: val_loss, or metrics for all.
        `until` leaves out the runs that started after that one.
        """
        return series_history(self._db, op, tags or {}, series, run, metrics, last, until)

    def check(
        self,
        run: RunRef,
        baseline: RunRef | None = None,
        *,
        baseline_tags: Mapping[str, str] | None = None,
        last: int | None = None,
        parts: Iterable[str] | None = None,
        accept: Iterable[str] = (),
        thresholds: Thresholds = DEFAULTS,
    ) -> CheckResult:
        """Against one run, or the `last` earlier ones with `baseline_tags`, or else of its series.

        Of several runs, the baseline of each figure is those that are at its present level.
        Unasked, it judges the parts that it can. Each of `parts` (health, metrics, step, ops,
        memory) must be judged for a pass. `accept` has names of ops or metrics, with `*` for any
        text, that may get worse.
        """
        return check_run(self._db, run, baseline, baseline_tags, last, parts, accept, thresholds)

    def check_new(
        self,
        runs: Iterable[RunRef] | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        last: int | None = None,
        parts: Iterable[str] | None = None,
        accept: Iterable[str] = (),
        thresholds: Thresholds = DEFAULTS,
    ) -> NewChecks:
        """Checks each finished run that has no verdict against its series, and stores the verdict.

        `runs` and `tags` limit which runs are judged. The rest is as for `check`.
        """
        scope = Scope.of(self._db, runs, tags)
        return check_new_runs(self._db, scope, last, parts, accept, thresholds)

    def check_results(
        self, run: RunRef | None = None, *, limit: int | None = None, offset: int = 0
    ) -> Rows:
        """The verdicts that `check_new` stored, of the latest run first."""
        return list_check_results(self._db, run, limit, offset)

    def send_news(
        self,
        urls: str | Iterable[str],
        runs: Iterable[RunRef] | None = None,
        *,
        tags: Mapping[str, str] | None = None,
    ) -> Deliveries:
        """Sends each new failure that `check_new` stored, once, to each of Apprise's `urls`.

        A delivery that fails raises nothing: it is in the result, and the next call tries again.
        """
        return send_news(self._db, Scope.of(self._db, runs, tags), destinations(urls))

    # The user's own SQL

    def sql(
        self, query: str, params: Params = None, *, limit: int | None = None, offset: int = 0
    ) -> Rows:
        """Runs one read-only query. `params` fill its `%s` or `%(name)s` placeholders."""
        return run_user_query(self._db, query, params, limit=limit, offset=offset)

    # Adding runs

    def ingest(
        self,
        *paths: Location,
        progress: "Progress | None" = None,
        **choices: Unpack[IngestChoices],
    ) -> "IngestReport":
        """Archives whatever is new under the paths, and is safe to repeat after any failure.

        Damaged input raises nothing: it is in the report, and the rest is archived. With `jobs`,
        new processes import the main module, which needs the usual `__name__` guard.
        """
        return ingest_paths(self._db, *paths, progress=progress, **choices)

    def watch(
        self,
        *paths: Location,
        interval: float = 30,
        progress: "Progress | None" = None,
        **choices: Unpack[IngestChoices],
    ) -> "Iterator[Poll]":
        """Ingests without end, pausing `interval` seconds. Yields each report, or the failure."""
        return watch_paths(self._db, *paths, interval=interval, progress=progress, **choices)

    def caveats_of(self, run_ids: Iterable[int]) -> Rows:
        """What the data of these runs cannot show."""
        return caveats_of(self._db, run_ids)

    def record(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        mode: str | None = None,
        keep: str | os.PathLike[str] | None = None,
        stop_on_fault: bool = False,
        op_regex: str | None = None,
        dtypes: Iterable[str] = (),
        profile_calls: int = Settings.profile_calls,
        profile_seconds: float = Settings.profile_seconds,
        replay_memory: int = Settings.replay_memory,
        notify: Callable[[str], None] = lambda message: None,
    ) -> Recorded:
        """Runs a Python command, such as ["python", "train.py"], and archives it as it goes.

        Whatever is raised is raised before the program starts. The program shares this process's
        streams and, if this is the main thread, is given its signals. `notify` hears of events as
        they happen, on any thread.
        """
        from archive.record.recording import record_program  # Imports NumPy.

        dtypes = (dtypes,) if isinstance(dtypes, str) else tuple(dtypes)
        limits = (profile_calls, profile_seconds, replay_memory)
        chosen = Mode.parse(mode, is_filtered=bool(op_regex or dtypes))
        settings = Settings(chosen, op_regex, dtypes, stop_on_fault, *limits)
        return record_program(self._db, command, settings, name, tags or {}, keep, notify)

    def ingests(
        self, path: str | os.PathLike[str] | None = None, *, limit: int | None = None
    ) -> Rows:
        """The log of ingests, newest first; with a path, of those that were given it."""
        return list_ingests(self._db, path, limit=limit)

    def status(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        max_age: timedelta | None = None,
        strict: bool = False,
    ) -> IngestStatus:
        """Judges the last ingest. `strict` also minds old damage and a watcher without input."""
        return ingest_status(self._db, path, max_age=max_age, strict=strict)

    # Other tools

    def perfetto_trace(self, run: RunRef, step: Steps = None) -> dict[str, Any]:
        """The timeline of a step, or a range of steps, as a Chrome trace, ready for `json.dump`.

        Without a `step` it is the one of median time; `otherData` says which.
        """
        return perfetto_trace(self._db, run, StepRange.of(step))

    def dot_graph(
        self, run: RunRef, *, graph: str | None = None, op: str | None = None, depth: int = 2
    ) -> str:
        """A graph in Graphviz's DOT, or only what lies `depth` edges up and down from `op`.

        Without a `graph` it is the largest, or the one that has the op.
        """
        return dot_graph(self._db, run, graph, op, depth)

    def export_parquet(self, *runs: RunRef, output: str | os.PathLike[str]) -> Rows:
        """Writes each run into a folder of its own under a path or URL, for `ingest` to restore.

        Gives run, path, rows, size_bytes, is_pruned and is_settled.
        """
        from archive.export.parquet.writing import export_runs  # Needs the extra.

        return export_runs(self._db, runs, os.fspath(output))

    # Retention. Most of its modules are imported on use, since they bring in SQLAlchemy.

    def prune(
        self,
        *runs: RunRef,
        older_than: timedelta | None = None,
        tags: Mapping[str, str] | None = None,
        keep_last: int | None = None,
        dry_run: bool = False,
    ) -> "PruneReport":
        """Drops the detail of the runs that meet every given criterion, and frees its space.

        `keep_last` spares that many of the newest runs with the tags. Pinned runs are spared.
        """
        from archive.retention.pruning import prune_runs

        return prune_runs(self._db, runs, older_than, tags or {}, keep_last, dry_run=dry_run)

    def delete(self, run: RunRef, *, reclaim: bool = True) -> Run:
        """Removes a run that is not pinned. Its files stay, and later scans pass over them.

        To delete many, pass `reclaim=False` and call `reclaim_space` once at the end.
        """
        deleted = delete_run(self._db, run)
        if reclaim:
            self.reclaim_space()
        return deleted

    def reclaim_space(self) -> "Reclaimed":
        """Gives the room of whatever was pruned or deleted back to the file system."""
        from archive.retention.space import free_space

        return free_space(self._db)

    def pin(self, run: RunRef) -> Run:
        """Protects the run from pruning and deleting."""
        return set_pinned(self._db, run, is_pinned=True)

    def unpin(self, run: RunRef) -> Run:
        """Lets the run be pruned or deleted again."""
        return set_pinned(self._db, run, is_pinned=False)

    def verify(self, *runs: RunRef, repair: bool = False) -> "Verdicts":
        """Recounts the runs, by default all. Only `repair` changes anything: it analyses again.

        The verdict is ok, mismatch, repaired, or partly_checked for the reason in `unchecked`.
        """
        from archive.retention.verification import verify_runs

        return verify_runs(self._db, runs, repair=repair)

    # The database

    def database_status(self) -> DatabaseStatus:
        """Reports the state of the server and the schema. It starts nothing and changes nothing."""
        return database_status(self.database)

    def database_url(self) -> str:
        """Gives a URL for psql and others, without any password. It starts the private server."""
        return client_url(self.database)

    def stop_server(self) -> bool:
        """Stops the private server; False if it was not running."""
        return stop_server(self._db)

    def upgrade(self) -> SchemaState:
        """Brings the schema and then the runs up to date, and returns the schema's earlier state.

        It raises an `ArchiveError` if a run could not be brought up to date.
        """
        return upgrade_archive(self._db)

    def distribute(self, shards: int | None = None) -> bool:
        """Shards the large tables by run over a Citus cluster; False if they were already."""
        return distribute_archive(self._db, shards)

    def grant_read(self, role: str) -> None:
        """Lets an existing role read all that the archive holds or will hold, and change none."""
        grant_read(self._db, role)


def client_of(archive: Archive) -> Client:
    """Gives the pages the client, for the few look-ups of theirs that are no part of the API."""
    return archive._db
