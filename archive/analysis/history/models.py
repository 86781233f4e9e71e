"""What a run's model is made of, and whether two runs have the same model. Sizes do not count."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from archive.db.database import Connection
from archive.db.ids import content_id

# The share of the two runs' ops that both have. The sketches estimate it to within about 0.04.
LINKED = 0.6
HASHES = 128
# Of two models with the same kinds of layer, the share of the layers that both must have.
_SHARED_LAYERS = 0.3

_COUNTER = re.compile(r"_\d+")
_GRADIENT = re.compile(
    r"^(?:.*/)?(?:gradient_tape|gradients(?:_\d+)?)/(?:replica_\d+/)?|^replica_\d+/"
)
_LOSS = re.compile(r"(?i)loss|crossentropy|_error")
_OPTIMISER = re.compile(
    r"(?i)(^|/)(n?adam(w|ax)?|sgd|rmsprop|ada(grad|delta|factor)|ftrl|lion|lamb|momentum"
    r"|gradientdescent)(_\d+)?/"
)
# Layers that come and go as one model is tuned, as classes and as scopes.
_INCIDENTAL = re.compile(r"(?i)dropout|normalization|InputLayer|Activation|ReLU$|Flatten|Reshape")
_UNNAMED = ("sequential", "functional", "model")


@dataclass(frozen=True)
class Model:
    """A row of run_programs. Whatever the run does not show is empty."""

    # A MinHash of the model's ops.
    sketch: bytes
    # The name that the user gave it, and each layer as `Class name`.
    name: str
    layers: tuple[str, ...]

    @classmethod
    def read(cls, connection: Connection, run_id: int, sketch: bytes) -> Self:
        settings: dict[str, str] = dict(
            connection.execute(
                "SELECT name, value FROM logged_params WHERE run_id = %s AND source = 'model'"
                " AND (name = 'model' OR name LIKE '%%.class') ORDER BY wall_time, value",
                [run_id],
            )
        )
        name = _COUNTER.sub("", settings.pop("model", ""))
        layers = sorted(
            f"{kind} {_COUNTER.sub('', layer.removesuffix('.class'))}"
            for layer, kind in settings.items()
            if not _INCIDENTAL.search(kind)
        )
        return cls(sketch, "" if name.lower() in _UNNAMED else name, tuple(layers))

    @property
    def is_known(self) -> bool:
        return bool(self.sketch or self.layers)

    def is_like(self, other: "Model") -> bool:
        """Layers decide where both runs logged them, since XLA or a GPU changes the ops."""
        if self.layers and other.layers:
            return (
                (self.name == other.name or not (self.name and other.name))
                and overlap(self._kinds, other._kinds) > LINKED
                and overlap(self._layer_counts, other._layer_counts) >= _SHARED_LAYERS
            )
        if self.sketch and other.sketch:
            one, two = (np.frombuffer(model.sketch, "<u4") for model in (self, other))
            return bool(np.count_nonzero(one == two) >= LINKED * HASHES)
        return False

    @cached_property
    def _kinds(self) -> Counter[str]:
        return Counter({layer.partition(" ")[0] for layer in self.layers})

    @cached_property
    def _layer_counts(self) -> Counter[str]:
        return Counter(self.layers)


def overlap(one: Counter[str], other: Counter[str]) -> float:
    """The share of the items that both have."""
    return (one & other).total() / max((one | other).total(), 1)


def read_sketch(connection: Connection, run_id: int) -> bytes:
    """An op counts by its type, its name without counters, and the user's function that made it.

    This is looser than op_key on purpose: editing the line that starts training changes every key.
    """
    functions: dict[int, str | None] = dict(
        connection.execute("SELECT stack_id, function FROM stacks WHERE run_id = %s", [run_id])
    )
    rows = connection.execute(
        "SELECT op_name, op_type, stack_id FROM ops WHERE run_id = %s", [run_id]
    ).fetchall()
    own = _models_own([name for name, _, _ in rows])
    ops = Counter(
        _COUNTER.sub("", f"{op_type} {name} {functions.get(stack_id)}")
        for name, op_type, stack_id in rows
        if name in own
    )
    if not ops:
        return b""
    ids = [content_id(op, copy) for op, count in ops.items() for copy in range(count)]
    hashes = np.array(ids, np.int64).view(np.uint64)
    multipliers = np.array([content_id("minhash", n) | 1 for n in range(HASHES)], np.int64)
    least = [(hashes * multiplier).min() for multiplier in multipliers.view(np.uint64)]
    # The high bits chose the minimum and are nearly all zero, so the low ones are kept.
    return np.array(least, np.uint64).astype("<u4").tobytes()


def _models_own(names: Sequence[str]) -> set[str]:
    """Picks the model's ops. Those of the optimiser, loss and input are more, and alike in all.

    They are the ops of the scopes that have gradients; without such, all but the optimiser's.
    """
    forward = {name: _GRADIENT.sub("", name) for name in names}
    scopes = {name: path.partition("/")[0] for name, path in forward.items() if "/" in path}
    of_gradients = {name for name in scopes if "gradient" in name.removesuffix(forward[name])}
    trained = {scopes[name] for name in of_gradients} & {
        scope for name, scope in scopes.items() if name not in of_gradients
    }
    own = {
        name
        for name in names
        if "jvp(" in name or (scopes.get(name) in trained and not _LOSS.search(scopes[name]))
        if not _INCIDENTAL.search(name.rpartition("/")[0])
    }
    return own or {name for name in names if not _OPTIMISER.search(name)} or set(names)
