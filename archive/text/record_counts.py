"""How many input records a run has, or has gained."""

from collections.abc import Iterable, Mapping
from typing import Any

from archive import text

# By column of run_summary.
NOUNS = {
    "executions": "execution",
    "graph_traces": "graph trace",
    "graph_ops": "graph op",
    "stack_frames": "stack frame",
    "source_files": "source file",
    "profiles": "profile",
    "node_stats": "node stat",
}
_OF_A_DUMP = ("graph_traces", "executions", "graph_ops", "stack_frames", "source_files")


def counts(run: Mapping[str, Any], kinds: Iterable[str] = NOUNS) -> str:
    return ", ".join(text.plural(run[kind], NOUNS[kind]) for kind in kinds if run.get(kind))


def main_counts(run: Mapping[str, Any]) -> str:
    """The most telling kind of record that its dump has, and its profiles."""
    of_dump = [kind for kind in _OF_A_DUMP if run[kind]][:1]
    return counts(run, [*of_dump, "profiles"]) or "no records"
