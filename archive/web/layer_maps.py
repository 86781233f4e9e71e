"""Lays out a training's layers by step. parts/layers.html draws them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from archive import Row

_MOST_LAYERS = 60
_MOST_STEPS = 24
# Five shades, each for two powers of ten, the darkest from 1 or from 1e-2 up.
_SHADES = 5


@dataclass(frozen=True)
class Cell:
    value: float | None
    # A class of page.css.
    look: str

    @property
    def text(self) -> str:
        if self.value is None:
            return ""
        if self.value == 0 or not math.isfinite(self.value):
            return f"{self.value:g}".replace("nan", "NaN")
        is_plain = 0.01 <= self.value < 99.5
        return (
            f"{self.value:.2g}"
            if is_plain
            else f"{self.value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
        )


@dataclass(frozen=True)
class LayerMap:
    """For each layer with weights, a cell for each step."""

    function: str
    steps: list[int]
    gradients: dict[str, list[Cell]]
    updates: dict[str, list[Cell]]
    hidden: int


def layer_maps(health: Iterable[Row], first: Iterable[str | None]) -> Iterator[LayerMap]:
    """Takes rows of `Archive.layer_health`. Of many layers, those in `first` are never left out."""
    named = set(first)
    weighted = (row for row in health if row["weight_norm"] is not None)
    for function, group in groupby(weighted, lambda row: row["function"]):
        rows = {(row["layer"] or row["variable"], row["step"]): row for row in group}
        layers = list(dict.fromkeys(layer for layer, _ in rows))
        steps = sorted({step for _, step in rows})
        del steps[_MOST_STEPS // 3 : -2 * _MOST_STEPS // 3]
        every = math.ceil(len(layers) / _MOST_LAYERS)
        shown = [name for n, name in enumerate(layers) if n % every == 0 or name in named]
        table = {layer: [rows.get((layer, step)) for step in steps] for layer in shown}
        yield LayerMap(
            function,
            steps,
            {
                name: [_cell(r["gradient_norm"] if r else None, 0) for r in its]
                for name, its in table.items()
            },
            {
                name: [_cell(_relative_update(r) if r else None, -2) for r in its]
                for name, its in table.items()
            },
            len(layers) - len(shown),
        )


def _relative_update(row: Row) -> float | None:
    update, weights = row["update_norm"], row["weight_norm"]
    return None if update is None or not weights else update / weights


def _cell(value: float | None, top: int) -> Cell:
    if value is None:
        return Cell(None, "")
    if value == 0 or not math.isfinite(value):
        return Cell(value, "is-lost" if value else "is-zero")
    shade = _SHADES - 1 + math.floor((math.log10(value) - top) / 2)
    return Cell(value, f"shade{min(max(shade, 0), _SHADES - 1)}")
