"""Infers the steps of a dump, which TensorFlow does not record (docs/finding-a-fault.md).

The loaders store the steps that they can tell from what has arrived. This stage corrects those
that later records contradict, so that they end as they would have in one ingest.
"""

from archive.analysis.marks import Marks, Source
from archive.analysis.runs.tallies import tally_executions
from archive.analysis.tensors.steps.call_ops import merge_call_ops
from archive.analysis.tensors.steps.executions import correct_execution_steps
from archive.analysis.tensors.steps.functions import find_functions
from archive.analysis.tensors.steps.traces import correct_trace_steps
from archive.db.statistics import planning_without


def assign_steps(marks: Marks) -> None:
    if not marks.set_ids:
        return
    connection = marks.connection
    with connection.transaction(), planning_without(connection, "nestloop"):
        if not marks.recall("call ops", marks.basis(Source.PROGRAM)):
            if merge_call_ops(connection, marks.run_id):
                marks.forget()
            marks.keep("call ops", marks.basis(Source.PROGRAM))
        tallies = tally_executions(marks)
        functions = find_functions(marks, tallies)
        correct_execution_steps(marks, tallies, functions)
        for set_id in marks.set_ids:
            correct_trace_steps(marks, set_id, tallies, functions)
        marks.save()
