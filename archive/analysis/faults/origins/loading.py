"""Loads a run's program, once for all the polls of a process that follows the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from archive.analysis.faults.origins.dependencies import Dependencies
from archive.analysis.faults.origins.program import Program
from archive.analysis.marks import Marks, Source
from archive.analysis.runs.caveats import CaveatKind

_FACTS = """
    SELECT ARRAY(SELECT kind FROM caveats WHERE run_id = %(run)s),
        ARRAY(SELECT function_id FROM debugged_graphs WHERE run_id = %(run)s ORDER BY set_id, seq)
"""
_MARK = "loaded program"

# The last that was used, by a random token that is a mark of its run, and so ends as marks do.
_in_memory: dict[str, Dependencies] = {}


@contextmanager
def loaded_program(marks: Marks) -> Iterator[tuple[Dependencies, int]]:
    """Gives the program with its dependencies, and a basis that changes whenever they do."""
    connection, run_id = marks.connection, marks.run_id
    [(caveats, functions)] = connection.execute(_FACTS, {"run": run_id})
    gaps = [each in caveats for each in (CaveatKind.FILTERED, CaveatKind.UNRESOLVED_OPS)]
    basis = marks.basis(Source.PROGRAM, functions, gaps)
    token = marks.recall(_MARK, basis)
    dependencies = _in_memory.pop(token, None)
    _in_memory.clear()
    if dependencies:
        dependencies.program.count_again(connection, set(caveats))
    else:
        dependencies = Dependencies(Program(connection, run_id, set(caveats)))
    yield dependencies, basis
    # Only a run that has grown is worth the memory.
    if token:
        _in_memory[token] = dependencies
    else:
        marks.keep(_MARK, basis, uuid4().hex)
