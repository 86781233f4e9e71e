"""Finds the op at which each inf or NaN of a run began, and decides whether it did harm.

An *origin* is an op that gave inf or NaN which its inputs do not explain. The run is replayed from
its records a *pass* at a time: a call of a function, a run of a Session, or one eager op. Each
non-finite tensor is attributed to the origins that its inputs are attributed to, or else is an
origin itself. An origin whose value reaches a variable, a result or a numeric check is a fault; one
whose value is always absorbed, as a mask is by Softmax, is harmless. Origins are stored with their
evidence, so they outlast pruning.

    Reading   program: ops and graphs; dependencies: what feeds what; passes: the tensors, in order
    Rules     op_types: what particular ops do; nonfinite: which inputs can explain which values
    Tracing   tracer: from pass to pass; flow: within a graph's pass; eager: between eager ops
    Findings  attribution: a tensor's origins; occurrences: an origin's history; spread: its path
    Storing   evidence: the tensors around an origin; gradients: a gradient's forward op;
              reasons: the sentence that explains the verdict; saving: the rows
"""

from collections import defaultdict
from collections.abc import Iterator

from archive.analysis.faults.origins.dependencies import Dependencies
from archive.analysis.faults.origins.evidence import Evidence, EvidenceReader, merge_gradients
from archive.analysis.faults.origins.passes import read_passes
from archive.analysis.faults.origins.program import Output, Program
from archive.analysis.faults.origins.saving import replace_origins
from archive.analysis.faults.origins.tracer import Tracer
from archive.db.database import Connection

_CAN_BE_TRACED = """
    SELECT FROM runs JOIN run_totals USING (run_id)
    WHERE run_id = %s AND nonfinite_tensors > 0 AND pruned_at IS NULL
"""


def find_origins(connection: Connection, run_id: int) -> None:
    """Traces a run's origins and stores them. A pruned run keeps those that it has."""
    if connection.execute(_CAN_BE_TRACED, [run_id]).rowcount:
        replace_origins(connection, run_id, list(_trace_processes(Program(connection, run_id))))


def _trace_processes(program: Program) -> Iterator[list[Evidence]]:
    """Traces each process on its own, since no id or order holds from one to another."""
    dependencies = Dependencies(program)
    in_datasets: dict[int, list[Output]] = defaultdict(list)
    in_passes: dict[int, list[Output]] = defaultdict(list)
    for output in program.outputs.values():
        if output.nonfinite_count:
            group = in_datasets if program.is_in_dataset(output.op) else in_passes
            group[output.set_id].append(output)
    for set_id in sorted({*in_datasets, *in_passes}):
        passes = read_passes(program, in_passes[set_id])
        origins = Tracer(dependencies).trace(in_datasets[set_id], passes)
        yield merge_gradients(EvidenceReader(dependencies).read(origins))
