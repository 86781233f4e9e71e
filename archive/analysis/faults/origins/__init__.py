"""Finds the op at which each inf or NaN of a run began, and decides whether it did harm.

An *origin* is an op that gave inf or NaN which its inputs do not explain. The run is replayed from
its records a *pass* at a time: a call of a function, a run of a Session, or one eager op. Each
non-finite tensor is attributed to the origins that its inputs are attributed to, or else is an
origin itself. An origin whose value reaches a variable, a result or a numeric check is a fault; one
whose value is always absorbed, as a mask is by Softmax, is harmless. Origins are stored with their
evidence, so they outlast pruning.

    Reading   program: ops and graphs; dependencies: what feeds what; passes: the tensors, in order;
              loading: the program, kept from poll to poll
    Rules     op_types: what particular ops do; nonfinite: which inputs can explain which values
    Tracing   tracer: from pass to pass; flow: within a graph's pass; eager: between eager ops;
              checkpoints: where a tracer was, for the next analysis to go on from
    Findings  attribution: a tensor's origins; occurrences: an origin's history; spread: its path
    Storing   evidence: the tensors around an origin; neighbours: the executions around it;
              gradients: a gradient's forward op; reasons: the verdict's sentence; saving: the rows
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from archive.analysis.faults.origins import checkpoints
from archive.analysis.faults.origins.dependencies import Dependencies
from archive.analysis.faults.origins.evidence import Evidence, EvidenceReader, merge_gradients
from archive.analysis.faults.origins.loading import loaded_program
from archive.analysis.faults.origins.passes import count_before, read_passes
from archive.analysis.faults.origins.program import Output, Program
from archive.analysis.faults.origins.saving import replace_origins
from archive.analysis.faults.origins.tracer import Tracer
from archive.analysis.marks import Marks
from archive.analysis.tensors.steps.trace_steps import traced_until

_CAN_BE_TRACED = """
    SELECT FROM runs JOIN run_totals USING (run_id)
    WHERE run_id = %s AND nonfinite_tensors > 0 AND pruned_at IS NULL
"""


def find_origins(marks: Marks) -> None:
    """Traces a run's origins and stores them. A pruned run keeps those that it has."""
    connection, run_id = marks.connection, marks.run_id
    if connection.execute(_CAN_BE_TRACED, [run_id]).rowcount:
        with loaded_program(marks) as (dependencies, basis):
            replace_origins(connection, run_id, list(_trace_processes(marks, dependencies, basis)))


def _trace_processes(
    marks: Marks, dependencies: Dependencies, of_program: int
) -> Iterator[list[Evidence]]:
    """Traces each process on its own, since no id or order holds from one to another."""
    program = dependencies.program
    in_datasets: dict[int, list[Output]] = defaultdict(list)
    in_passes: dict[int, list[Output]] = defaultdict(list)
    for output in program.outputs.values():
        if output.nonfinite_count:
            group = in_datasets if program.is_in_dataset(output.op) else in_passes
            group[output.set_id].append(output)
    for set_id in sorted({*in_datasets, *in_passes}):
        tracer = Tracer(dependencies, in_datasets[set_id])
        if outputs := in_passes[set_id]:
            # All that the tracer has taken from the input pipeline.
            data = [(e.output_id, e.all_kinds, e.nonfinite_count > 1) for e in in_datasets[set_id]]
            basis = marks.basis(of_program, data, tracer.data_spoilt_at)
            _follow_passes(marks, basis, program, tracer, outputs)
        yield merge_gradients(EvidenceReader(dependencies, marks).read(tracer.finish()))


def _follow_passes(
    marks: Marks, basis: int, program: Program, tracer: Tracer, outputs: Sequence[Output]
) -> None:
    """Goes on from the checkpoint, if no inf or NaN has arrived before it, and makes a new one."""
    set_id, lacks_traces = outputs[0].set_id, program.has_lost_traces
    # The traces of a live dump fall behind and catch up, and either way has its own rules.
    name = f"origins of {set_id}{', lacking traces' if lacks_traces else ''}"
    first_seq = passes_before = 0
    if kept := marks.recall(name, basis):
        seq, number, nonfinite, state = kept
        if count_before(program, outputs, seq) == nonfinite:
            checkpoints.unpack(program, state, tracer)
            first_seq, passes_before = seq, number
    whole_before = traced_until(marks, set_id)[0] if lacks_traces else math.inf
    passes = read_passes(program, outputs, first_seq, passes_before)
    for are_whole, alike in groupby(
        passes, lambda at: at.seq is not None and at.seq < whole_before
    ):
        for at in alike:
            tracer.follow(at)
        if are_whole:
            seq = (at.seq or 0) + 1
            nonfinite = count_before(program, outputs, seq)
            marks.keep(name, basis, [seq, at.number, nonfinite, checkpoints.pack(tracer)])
