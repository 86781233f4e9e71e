"""Op outputs by step. The whole run comes from rollups; only a window of steps reads tensors."""

from dataclasses import dataclass
from datetime import datetime

from archive.analysis import filters
from archive.analysis.runs.references import Run, RunRef, resolve
from archive.analysis.tensors.descriptions import SEVERITY, State, state_of
from archive.db.client import Client, check_page
from archive.db.rows import Row, Rows
from archive.errors import UsageError

# The most tensors that one map reads, whatever the size of the run: about 0.1 s of work.
TENSOR_BUDGET = 250_000
_ONSET_BUCKETS = 120
# Rows shown above the op that the map opens at.
_ROWS_BEFORE_FOCUS = 4


@dataclass(frozen=True)
class MapRequest:
    """The part of a heat map that is asked for, as `Archive.heat_map` describes it."""

    search: str
    only_nonfinite: bool | None
    first_step: int | None
    steps: int
    focus_op_id: int | None
    focus_step: int | None
    limit: int
    offset: int | None


@dataclass(frozen=True)
class Cell:
    """One output in one step. `seq` and `recorded_at` are those of its worst tensor."""

    state: State
    tensors: int = 0
    nonfinite_tensors: int = 0
    seq: int | None = None
    recorded_at: datetime | None = None


@dataclass(frozen=True)
class Onset:
    """How many outputs first hold inf or NaN in a range of steps; `op_id` is the first's op."""

    first_step: int
    last_step: int
    outputs: int
    op_id: int


@dataclass(frozen=True)
class HeatMap:
    """A grid whose `cells` have a list for each of `outputs`, with a cell for each of `steps`.

    The step None stands for tensors whose step could not be inferred.
    """

    outputs: Rows
    offset: int
    only_nonfinite: bool
    steps: list[int | None]
    cells: list[list[Cell]]
    first_step: int | None
    last_step: int | None
    onsets: list[Onset]


_EXTENT = """
    SELECT min(first_step) AS first_step, max(last_step) AS last_step,
        min(first_nonfinite_step) AS first_nonfinite_step,
        coalesce(bool_or(nonfinite_count > 0), false) AS has_nonfinite,
        coalesce(sum(tensor_count / (last_step - first_step + 1.0)), 0)::float8 AS per_step
    FROM outputs WHERE run_id = %s
"""
# Each function counts its own steps, so an evaluation's step 0 can follow a training's step 900.
# Record order therefore decides, and the greatest step so far interleaves the streams of records.
_OUTPUTS = """
    WITH reached AS (
        SELECT output_id, op_id, kind, set_id, first_seq, output_position, first_nonfinite_seq,
            max(first_nonfinite_step) OVER (
                PARTITION BY kind, set_id ORDER BY first_nonfinite_seq
            ) AS greatest_step,
            %(search)s = '' OR strpos(lower(concat(
                graph, '/', op_name, ':', coalesce(output_slot::text, '?' || output_position),
                ' ', op_type, ' ', device
            )), lower(%(search)s)) > 0 AS is_sought
        FROM _named_outputs
        WHERE run_id = %(id)s AND (nonfinite_count > 0 OR NOT %(only_nonfinite)s)
    ), ranked AS (
        SELECT output_id, op_id, count(*) OVER () AS total, row_number() OVER (
            ORDER BY CASE WHEN %(only_nonfinite)s THEN greatest_step END, kind DESC, set_id,
                CASE WHEN %(only_nonfinite)s THEN first_nonfinite_seq END,
                first_seq, output_position, output_id
        ) - 1 AS place
        FROM reached WHERE is_sought
    ), page AS (
        SELECT coalesce(
            %(offset)s::bigint,
            (SELECT min(place) - %(lead)s FROM ranked WHERE op_id = %(focus)s::bigint
                AND place >= %(limit)s / 2),
            0
        ) AS start
    )
    SELECT o.*, p.file, p.line, ranked.place, ranked.total
    FROM ranked CROSS JOIN page
    JOIN _named_outputs AS o ON o.run_id = %(id)s AND o.output_id = ranked.output_id
    LEFT JOIN op_details AS p ON p.run_id = %(id)s AND p.op_id = ranked.op_id
    WHERE place >= start AND place < start + %(limit)s
    ORDER BY place
"""
_WORST = f"""min(ARRAY[{SEVERITY}, seq, wall_time])
    FILTER (WHERE output_id = ANY(%(outputs)s::integer[]))"""
# Outputs that are not on the page are counted under NULL, which tells whether the budget ran out.
_CELLS = f"""
    SELECT step, CASE WHEN output_id = ANY(%(outputs)s::integer[]) THEN output_id END AS output_id,
        count(*) AS tensors, count(is_nonfinite) AS checked,
        count(*) FILTER (WHERE is_nonfinite) AS nonfinite,
        max(nan_count) AS nan_count, max(pos_inf_count) AS pos_inf_count,
        max(neg_inf_count) AS neg_inf_count,
        ({_WORST})[2]::integer AS seq, _moment(({_WORST})[3]) AS recorded_at
    FROM (
        SELECT step, output_id, seq, wall_time, is_nonfinite,
            nan_count, pos_inf_count, neg_inf_count
        FROM tensors
        WHERE run_id = %(id)s AND CASE WHEN %(first)s::integer IS NULL THEN step IS NULL
            ELSE step BETWEEN %(first)s AND %(last)s END
        LIMIT %(budget)s
    ) AS t
    GROUP BY 1, 2
"""
_ONSETS = """
    SELECT min(first_nonfinite_step), max(first_nonfinite_step), count(*),
        (array_agg(op_id ORDER BY kind DESC, set_id, first_nonfinite_seq, output_id))[1]
    FROM outputs
    WHERE run_id = %s AND first_nonfinite_step IS NOT NULL
    GROUP BY (first_nonfinite_step - %s) / %s ORDER BY 1
"""


def heat_map(db: Client, ref: RunRef, request: MapRequest) -> HeatMap:
    """Builds one page of a run's heat map."""
    check_page(request.limit, request.offset or 0)
    if request.steps < 1:
        raise UsageError("A heat map shows at least one step.")
    with db.snapshot():
        run = resolve(db, ref)
        extent = db.query(_EXTENT, [run.run_id])[0]
        only_nonfinite = request.only_nonfinite
        if only_nonfinite is None:
            only_nonfinite = extent["has_nonfinite"]
        outputs = db.query(
            _OUTPUTS,
            {
                "id": run.run_id,
                "only_nonfinite": only_nonfinite,
                "search": request.search.strip().strip("…"),
                "focus": request.focus_op_id,
                "lead": min(_ROWS_BEFORE_FOCUS, request.limit // 2),
                "limit": request.limit,
                "offset": request.offset,
            },
        )
        start = outputs[0]["place"] if outputs else request.offset or 0
        outputs.hidden = outputs[0]["total"] - start - len(outputs) if outputs else 0
        columns: dict[int | None, list[Cell]] = {}
        if run.pruned_at is not None:
            outputs = outputs.with_notices(filters.pruned_notice(run.name, "tensors"))
        elif outputs:
            columns = _columns(db, run, outputs, list(_window(extent, request)))
            stepless = _columns(db, run, outputs, [None])
            if any(cell.state is not State.ABSENT for cell in stepless[None]):
                columns |= stepless
        return HeatMap(
            outputs=outputs,
            offset=start,
            only_nonfinite=only_nonfinite,
            steps=list(columns),
            cells=[[cells[row] for cells in columns.values()] for row in range(len(outputs))],
            first_step=extent["first_step"],
            last_step=extent["last_step"],
            onsets=_onsets(db, run, extent),
        )


def _columns(
    db: Client, run: Run, outputs: Rows, steps: list[int | None]
) -> dict[int | None, list[Cell]]:
    """Reads the cells of consecutive steps, or of the step None alone, within the budget."""
    if not steps:
        return {}
    output_ids = outputs.column("output_id")
    groups, room = _count_tensors(db, run, output_ids, steps, TENSOR_BUDGET)
    whole = len(steps) if room >= 0 else 0
    if room < 0 and len(steps) > 1:
        # The budget went to tensors of any step. Spend it anew on the first steps.
        groups, room, whole = [], TENSOR_BUDGET, -1
        while room >= 0:
            whole += 1
            more, room = _count_tensors(db, run, output_ids, [steps[whole]], room)
            groups += more
    found = {(group["step"], group["output_id"]): group for group in groups}
    return {
        step: [_cell(found.get((step, output_id)), place < whole) for output_id in output_ids]
        for place, step in enumerate(steps)
    }


def _count_tensors(
    db: Client, run: Run, output_ids: list[int], steps: list[int | None], budget: int
) -> tuple[list[Row], int]:
    """Counts tensors by step and output, and gives the budget left: negative if some are unread."""
    params = {"id": run.run_id, "outputs": output_ids, "first": steps[0], "last": steps[-1]}
    groups = db.query(_CELLS, params | {"budget": budget + 1})
    return list(groups), budget - sum(groups.column("tensors"))


def _onsets(db: Client, run: Run, extent: Row) -> list[Onset]:
    if extent["first_nonfinite_step"] is None:
        return []
    width = (extent["last_step"] - extent["first_step"]) // _ONSET_BUCKETS + 1
    onsets = db.query(_ONSETS, [run.run_id, extent["first_step"], width])
    return [Onset(*onset) for onset in onsets.tuples]


def _window(extent: Row, request: MapRequest) -> range:
    """Chooses the steps to show: as many as the budget allows, around the focus."""
    first, focus = request.first_step, request.focus_step
    least, greatest = extent["first_step"], extent["last_step"]
    if least is None:
        return range(0)
    width = max(1, min(request.steps, int(TENSOR_BUDGET / max(extent["per_step"], 1))))
    if first is None:
        focus = extent["first_nonfinite_step"] if focus is None else focus
        first = least if focus is None else focus - width // 3
    first = max(least, min(first, greatest - width + 1))
    return range(first, min(first + width, greatest + 1))


def _cell(group: Row | None, is_step_read_whole: bool) -> Cell:
    if group is not None and group["nonfinite"]:
        state = state_of({**group, "is_nonfinite": True})
        return Cell(state, group["tensors"], group["nonfinite"], group["seq"], group["recorded_at"])
    if not is_step_read_whole:
        return Cell(State.UNREAD)
    if group is None:
        return Cell(State.ABSENT)
    is_checked = group["checked"] == group["tensors"]
    state = State.FINITE if is_checked else State.UNCHECKED
    return Cell(state, group["tensors"], 0, group["seq"], group["recorded_at"])
