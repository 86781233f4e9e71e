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
    "scalars": "scalar",
}


def counts(run: Mapping[str, Any], kinds: Iterable[str] = NOUNS) -> str:
    return ", ".join(text.plural(run[kind], NOUNS[kind]) for kind in kinds if run.get(kind))
