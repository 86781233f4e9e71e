"""What `record` observed of each function: its layers, and their health step by step."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isfinite
from statistics import median
from typing import Any, NamedTuple

from archive.analysis.faults.finding import Code, Moment
from archive.analysis.faults.run_rows import RunRows

_AT_EACH_END = 3

_GRAPHS = "SELECT * FROM step_graphs WHERE run_id = %(run)s ORDER BY wall_time, graph_id"
_LAYERS = "SELECT * FROM step_layers WHERE run_id = %(run)s ORDER BY position"
_ARGUMENTS = "SELECT * FROM step_arguments WHERE run_id = %(run)s ORDER BY position"
_WATCHED = "SELECT * FROM watched_steps WHERE run_id = %(run)s ORDER BY first_step, set_id"
_OBSERVED = "SELECT * FROM observed_steps WHERE run_id = %(run)s ORDER BY step, set_id, seq"
_READINGS = "SELECT * FROM layer_health WHERE run_id = %(run)s ORDER BY layer_position, variable"


class Reading(NamedTuple):
    """A layer's row of layer_health, or that of a variable outside any layer."""

    weight_norm: float | None
    gradient_norm: float | None
    update_norm: float | None
    dead_share: float | None
    saturated_share: float | None
    activation_max: float | None
    activation_deviation: float | None

    @property
    def relative_update(self) -> float | None:
        if self.update_norm is None or not self.weight_norm:
            return None
        return self.update_norm / self.weight_norm


@dataclass
class Observation:
    moment: Moment
    step: int
    loss: float | None
    learning_rate: float | None
    loss_scale: float | None
    is_skipped: bool | None
    difference: str | None
    wall_time: float
    has_raised: bool
    readings: dict[str, Reading] = field(default_factory=dict)


@dataclass
class Training:
    """All the graphs of one function. Rows of the tables are held as named tuples."""

    function: str
    graphs: list[Any] = field(default_factory=list)
    layers: dict[str, Any] = field(default_factory=dict)
    arguments: list[Any] = field(default_factory=list)
    watched: list[Any] = field(default_factory=list)
    observations: dict[int, Observation] = field(default_factory=dict)

    @property
    def model(self) -> str | None:
        return self.graphs[-1].model  # type: ignore[no-any-return]

    @property
    def is_training(self) -> bool:
        return any(each.moment.phase == "train" for each in self.observations.values())

    @property
    def steps(self) -> int:
        return max((each.first_step + each.steps for each in self.watched), default=0)

    @property
    def optimizer(self) -> Code:
        graph = self.graphs[-1]
        return Code(graph.optimizer_file, graph.optimizer_line, graph.optimizer_code)

    def built_at(self, name: str | None) -> Code:
        layer = self.layers.get(name or "")
        return Code(layer.file, layer.line, layer.code) if layer else Code()

    def moment(self, step: int) -> Moment:
        for each in self.watched:
            if 0 <= (offset := step - each.first_step) < each.steps:
                batch = None if each.first_batch is None else each.first_batch + offset
                return Moment(each.phase, each.epoch, batch, step)
        return Moment(step=step)

    @property
    def losses(self) -> list[float]:
        observed = (each.loss for each in self.observations.values())
        return [loss for loss in observed if loss is not None and isfinite(loss)]

    @property
    def has_learnt(self) -> bool:
        """Whether the loss ends at less than half of what it began with."""
        if not (losses := self.losses):
            return False
        first = min(losses[0], median(losses[:_AT_EACH_END]))
        return median(losses[-_AT_EACH_END:]) < first - abs(first) / 2


def read_trainings(of_run: RunRows) -> dict[str, Training]:
    """Gives each graph's Training, by the graph's id. A dump made by hand has none."""

    def rows(query: str) -> Iterator[tuple[Training, Any]]:
        return ((by_graph[row.graph_id], row) for row in of_run(query) if row.graph_id in by_graph)

    by_function: dict[str, Training] = {}
    by_graph: dict[str, Training] = {}
    for graph in of_run(_GRAPHS):
        by_graph[graph.graph_id] = by_function.setdefault(graph.function, Training(graph.function))
        by_graph[graph.graph_id].graphs.append(graph)
    if not by_graph:
        return by_graph
    for training, row in rows(_LAYERS):
        training.layers[row.layer] = row
    for training, row in rows(_ARGUMENTS):
        training.arguments.append(row)
    for training, row in rows(_WATCHED):
        training.watched.append(row)
    readings: dict[tuple[str, int], dict[str, Reading]] = defaultdict(dict)
    for training, row in rows(_READINGS):
        if (row.layer is None) != (row.variable is None):
            reading = Reading(*(getattr(row, name) for name in Reading._fields))
            readings[training.function, row.step][row.layer or row.variable] = reading
    for training, row in rows(_OBSERVED):
        training.observations[row.step] = Observation(
            *(Moment(row.phase, row.epoch, row.batch, row.step), row.step, row.loss),
            *(row.learning_rate, row.loss_scale, row.is_skipped, row.difference, row.wall_time),
            row.error is not None,
            readings[training.function, row.step],
        )
    return by_graph


def distinct(by_graph: dict[str, Training]) -> list[Training]:
    return list({each.function: each for each in by_graph.values()}.values())
