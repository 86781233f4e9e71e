"""What each op with state does to the world, and so what a replay must do about it."""

from __future__ import annotations

import re
from enum import Enum, auto

from .graphs import BRANCHES, CALLS, LOOPS, Node


class Effect(Enum):
    # It runs again as it is.
    NONE = auto()
    # It is given copies of the variables.
    READS = auto()
    WRITES = auto()
    # It is left out, and what it gave in the real step takes its place.
    TAKES_IN = auto()
    # The same where that could be kept. Elsewhere it draws other numbers.
    DRAWS = auto()
    # It is left out.
    REPORTS = auto()
    # The function cannot be replayed.
    UNKNOWN = auto()


DATA_READS = frozenset({"IteratorGetNext", "IteratorGetNextSync", "IteratorGetNextAsOptional"})
_PYTHON = frozenset({"EagerPyFunc", "PyFunc", "PyFuncStateless"})
_PATTERNS = {
    Effect.READS: r"_?ReadVariables?Op|ResourceGather(Nd)?|VariableShape|VarIsInitializedOp",
    Effect.WRITES: r"Assign(Add|Sub)?VariableOp|Resource((Sparse)?Apply|Scatter)\w+"
    r"|ResourceStridedSliceAssign|Rng(ReadAnd)?Skip|DisableCopyOnRead"
    r"|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial)\w*",
    Effect.DRAWS: r"Random(Uniform(Int)?|StandardNormal|Shuffle|Gamma|Poisson(V2)?)|Multinomial"
    r"|(Parameterized)?TruncatedNormal|SampleDistortedBoundingBox(V2)?|Timestamp"
    r"|(Log)?UniformCandidateSampler|FixedUnigramCandidateSampler",
    Effect.REPORTS: r"PrintV2|Write\w*Summary|FlushSummaryWriter",
    Effect.NONE: r"Assert|CheckNumerics(V2)?|LookupTable(Find|Size|Export)V2|CudnnRNN\w*",
}
_KNOWN: dict[str, Effect] = dict.fromkeys(DATA_READS | _PYTHON, Effect.TAKES_IN)


def effect_of(node: Node) -> Effect:
    if node.op in _PYTHON and not node.dtypes:
        return Effect.REPORTS
    if node.op not in _KNOWN:
        found = (effect for effect, names in _PATTERNS.items() if re.fullmatch(names, node.op))
        is_harmless = not node.is_stateful or node.op in CALLS | LOOPS | BRANCHES
        _KNOWN[node.op] = next(found, Effect.NONE if is_harmless else Effect.UNKNOWN)
    return _KNOWN[node.op]
