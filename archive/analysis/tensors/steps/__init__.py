"""Infers the steps of a dump, which TensorFlow does not record (docs/finding-a-fault.md).

The loaders store the steps that they can tell from what has arrived. This stage corrects those
that later records contradict, so that they end as they would have in one ingest.
"""

from archive.analysis.tensors.steps.call_ops import merge_call_ops
from archive.analysis.tensors.steps.executions import correct_execution_steps
from archive.analysis.tensors.steps.functions import find_functions
from archive.analysis.tensors.steps.traces import correct_trace_steps
from archive.db.copy import update_rows
from archive.db.database import Connection
from archive.db.tables.dumps import debugged_graphs


def assign_steps(connection: Connection, run_id: int) -> None:
    sets = connection.execute("SELECT set_id FROM file_sets WHERE run_id = %s", [run_id]).fetchall()
    if not sets:
        return
    with connection.transaction():
        # The planner takes a run that it has not seen for empty, and would join in quadratic time.
        connection.execute("SET LOCAL enable_nestloop = off")
        merge_call_ops(connection, run_id)
        functions = find_functions(connection, run_id)
        of_graphs = list(functions.of_graphs.items())
        update_rows(connection, debugged_graphs, run_id, ["graph_id"], ["function_id"], of_graphs)
        for (set_id,) in sets:
            correct_execution_steps(connection, run_id, set_id, functions)
            correct_trace_steps(connection, run_id, set_id)
        connection.execute("SET LOCAL enable_nestloop TO DEFAULT")
