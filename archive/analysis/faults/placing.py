"""Places each origin in the training and the model, and corrects those that only seem harmless."""

from archive.analysis.faults import skips
from archive.analysis.faults.diagnosis import Effect
from archive.analysis.faults.finding import Code
from archive.analysis.faults.layers import Layers
from archive.analysis.faults.moments import Moments
from archive.analysis.faults.origins import op_types
from archive.analysis.faults.trainings import Training, distinct
from archive.db.copy import update_rows
from archive.db.database import Connection
from archive.db.tables.origins import PLACE_COLUMNS, origins

# A run that has gone wrong can have thousands of origins. Reports show the first of each verdict.
_MOST_PLACED = 100

_ORIGINS = """
    SELECT * FROM (
        SELECT origin_id, set_id, step, wall_time, p.graph ~ '^Dataset_', o.op_id, p.op_name,
            p.kind = 'eager', f.op_id, f.op_name,
            row_number() OVER (PARTITION BY is_fault ORDER BY o.position) AS place
        FROM origins AS o JOIN ops AS p USING (run_id, op_id)
        LEFT JOIN ops AS f ON f.run_id = o.run_id AND f.op_id = o.forward_op_id
        WHERE o.run_id = %s
    ) AS ranked WHERE place <= %s
"""
# When a value from the input pipeline, which runs ahead, came to the step that it harmed.
_ARRIVAL = """
    SELECT min(wall_time) FROM tensors WHERE run_id = %(run)s AND step = %(step)s AND is_nonfinite
        AND wall_time >= %(made)s AND output_id = ANY(%(outputs)s)
"""
_ON_ITS_WAY = """
    SELECT output_id FROM origin_hops JOIN outputs USING (run_id, op_id)
    WHERE run_id = %(run)s AND origin_id = %(origin)s AND kind = 'graph'
    ORDER BY origin_hops.position DESC LIMIT 1
"""
# The gradient that was still not finite at the lowest scale. One that divides by zero goes before
# one that overflowed.
_OF_LAST_SKIP = """
    SELECT origin_id FROM origins AS o JOIN ops AS p USING (run_id, op_id)
    WHERE run_id = %(run)s AND (NOT is_fault OR fate = 'skipped') AND op_name ~ 'gradient' AND {}
    ORDER BY last_step DESC, op_type <> ALL(%(singular)s), o.position LIMIT 1
"""
_IN_STALL = "split_part(graph_id, '/', 1) = ANY(%(graphs)s) AND last_step >= %(first)s"
# Without notes of skips: it is there on every step to the end, and the program scales its loss.
_ON_EVERY_STEP = f"""
    occurrences > last_step - first_step
    AND occurrences >= CASE first_step WHEN 0 THEN {skips.FEWEST_SKIPS}
    ELSE {skips.LONGEST_SEARCH} END
    AND last_step = (SELECT max(last_step) FROM outputs WHERE run_id = %(run)s)
    AND EXISTS (SELECT FROM source_files WHERE run_id = %(run)s AND path ~ 'loss_scale_optimizer')
"""
# What `adapt` works out enters the model's graph as a constant, which leaves no trail.
_OF_ADAPT = """
    SELECT origin_id FROM origins AS o JOIN ops USING (run_id, op_id)
    JOIN stacks USING (run_id, stack_id)
    WHERE run_id = %(run)s AND NOT is_fault
        AND frame_ids && ARRAY(SELECT frame_id FROM stack_frames WHERE run_id = %(run)s
        AND function = 'adapt')
        AND EXISTS (SELECT FROM origins WHERE run_id = %(run)s AND is_fault AND cause = 'constant'
        AND position > o.position)
    ORDER BY o.position LIMIT 1
"""
_MARK = """
    UPDATE origins SET is_fault = true, fate = %(fate)s,
        reason = split_part(reason, ' It ', 1) || %(ending)s
    WHERE run_id = %(run)s AND origin_id = ({})
"""


def mark_hidden_harm(connection: Connection, run_id: int, trainings: dict[str, Training]) -> None:
    """Makes faults of origins whose harm is not that their value spreads."""
    skipping = {
        "run": run_id,
        "fate": Effect.SKIPPED.value,
        "ending": " It makes loss scaling skip the update.",
        "singular": list(op_types.SINGULAR),
    }
    if not trainings:
        connection.execute(_MARK.format(_OF_LAST_SKIP.format(_ON_EVERY_STEP)), skipping)
    for training in distinct(trainings):
        if stall := skips.find_stall(training):
            where = {"graphs": [each.graph_id for each in training.graphs], "first": stall.first}
            connection.execute(_MARK.format(_OF_LAST_SKIP.format(_IN_STALL)), skipping | where)
    adapting = {"run": run_id, "fate": Effect.STORED.value, "ending": " It stays in the layer."}
    connection.execute(_MARK.format(_OF_ADAPT), adapting)


def place_origins(connection: Connection, run_id: int, layers: Layers, moments: Moments) -> None:
    rows = []
    for origin_id, set_id, step, time, is_data, *of_op in connection.execute(
        _ORIGINS, [run_id, _MOST_PLACED]
    ).fetchall():
        *own, is_eager, forward_id, forward_name, _ = of_op
        op_id, op_name = own if forward_id is None else (forward_id, forward_name)
        layer, built_at = (None, Code()) if is_eager else layers.of(op_id, op_name)
        if built_at.file and not layers.only_runs_the_model(op_id):
            built_at = Code()
        if is_data:
            given = {"run": run_id, "origin": origin_id, "step": step, "made": time}
            given["outputs"] = [each for (each,) in connection.execute(_ON_ITS_WAY, given)]
            [(time,)] = connection.execute(_ARRIVAL, given, prepare=False)
        moment = moments.of(set_id, step, time, is_eager)
        rows.append((origin_id, moment.phase, moment.epoch, moment.batch, layer, *built_at))
    update_rows(connection, origins, run_id, ["origin_id"], PLACE_COLUMNS, rows)
