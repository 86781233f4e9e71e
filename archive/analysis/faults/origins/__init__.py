"""Traces each inf and NaN of a run back to where it began, and forward to where it ended.

docs/finding-a-fault.md explains the method. The results are rollups, so they outlast pruning.
"""

from collections import defaultdict
from collections.abc import Iterator

from archive.analysis.faults.origins.dependencies import Wiring
from archive.analysis.faults.origins.evidence import Evidence, Investigator
from archive.analysis.faults.origins.folding import fold_gradients
from archive.analysis.faults.origins.gradients import eager_gradient_stacks
from archive.analysis.faults.origins.passes import PassReader
from archive.analysis.faults.origins.program import Output, Program
from archive.analysis.faults.origins.saving import forget_origins, save_origins
from archive.analysis.faults.origins.tracer import Tracer
from archive.db.database import Connection

_STATE = """
    SELECT nonfinite_tensors > 0, pruned_at IS NOT NULL FROM runs JOIN run_totals USING (run_id)
    WHERE run_id = %s
"""


def find_origins(connection: Connection, run_id: int) -> None:
    has_nonfinite, is_pruned = connection.execute(_STATE, [run_id]).fetchone() or (False, False)
    if has_nonfinite and not is_pruned:
        found = list(_investigate(connection, run_id))
        forget_origins(connection, run_id)
        save_origins(connection, run_id, found)


def _investigate(connection: Connection, run_id: int) -> Iterator[list[Evidence]]:
    """Each process on its own, since no id or order holds from one to another."""
    program = Program(connection, run_id)
    wiring = Wiring(program)
    gradient_stacks = eager_gradient_stacks(connection, run_id)
    in_datasets: dict[int, list[Output]] = defaultdict(list)
    in_passes: dict[int, list[Output]] = defaultdict(list)
    for output in program.outputs.values():
        if output.nonfinite_count:
            is_in_dataset = output.op.kind == "graph" and program.is_in_dataset(output.op.graph)
            (in_datasets if is_in_dataset else in_passes)[output.set_id].append(output)
    for set_id in sorted({*in_datasets, *in_passes}):
        outputs = in_passes[set_id]
        passes = PassReader(connection, run_id, program, outputs) if outputs else ()
        origins = Tracer(wiring, gradient_stacks).trace(in_datasets[set_id], passes)
        investigator = Investigator(connection, run_id, wiring, gradient_stacks)
        yield fold_gradients(investigator.examine(origins))
