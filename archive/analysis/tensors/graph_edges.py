"""The inputs and consumers of a graph op, seen through the ops that only pass a tensor on."""

from dataclasses import dataclass

from archive.db.client import Client
from archive.db.rows import Row

# Each gives its n-th input as its n-th output. TensorFlow never records the first two.
_PASS_THROUGH = ("Identity", "IdentityN", "StopGradient", "Snapshot")

_IS_RECORDED = "EXISTS (SELECT FROM outputs AS o WHERE o.run_id = e.run_id AND o.op_id = e.{})"
_INPUTS = f"""
    SELECT input_op_id AS op_id, input_op_name AS op_name, input_op_type AS op_type,
        input_slot AS slot, input_position, {_IS_RECORDED.format("input_op_id")} AS is_recorded
    FROM op_edges AS e WHERE run_id = %s AND op_id = %s AND NOT is_control ORDER BY input_position
"""
_CONSUMERS = f"""
    SELECT op_id, op_name, op_type, input_position, {_IS_RECORDED.format("op_id")} AS is_recorded
    FROM op_edges AS e WHERE run_id = %s AND input_op_id = %s AND input_slot = %s
"""
_RESULTS = """
    SELECT op_id FROM ops
    WHERE run_id = %(id)s AND graph_id = %(graph)s AND op_type = 'Identity'
        AND op_id NOT IN (SELECT input_op_id FROM op_inputs WHERE run_id = %(id)s)
    ORDER BY position
"""


@dataclass(frozen=True)
class Neighbour:
    """An input, or an output of a consumer. `tensor` is its row of `tensor_health`, if known.

    `through` names an unrecorded op on the way to it. `is_result` marks what a graph returns.
    """

    op_id: int | None
    op_name: str
    op_type: str | None
    slot: int | None
    tensor: Row | None = None
    why_no_tensor: str | None = None
    through: str | None = None
    is_result: bool = False

    @property
    def name(self) -> str:
        return self.op_name if self.slot is None else f"{self.op_name}:{self.slot}"


@dataclass(frozen=True)
class GraphEdges:
    """Follows the edges of one run's graphs."""

    db: Client
    run_id: int

    def inputs(self, op_id: int) -> list[Neighbour]:
        return [self._producer(edge) for edge in self.db.query(_INPUTS, [self.run_id, op_id])]

    def consumers(self, op_id: int, slot: int | None) -> list[Neighbour]:
        found: dict[int, Neighbour] = {}
        pending = [(edge, None) for edge in self._edges_from(op_id, slot)]
        seen = set()
        for edge, through in pending:
            output = (edge["op_id"], edge["input_position"])
            if output in seen:
                continue
            seen.add(output)
            if _is_pass_through(edge) and (beyond := self._edges_from(*output)):
                pending += [(each, through or edge["op_name"]) for each in beyond]
            else:
                # A function hands each of its results to an Identity that nothing consumes.
                is_result = _is_pass_through(edge) and edge["op_type"] == "Identity"
                found.setdefault(edge["op_id"], _neighbour(edge, through, is_result))
        return sorted(found.values(), key=lambda each: each.op_name)

    def results(self, graph_id: str) -> list[int]:
        """Lists the ops that hold what a function returns, in order."""
        return self.db.query(_RESULTS, {"id": self.run_id, "graph": graph_id}).column("op_id")

    def _edges_from(self, op_id: int, slot: int | None) -> list[Row]:
        return list(self.db.query(_CONSUMERS, [self.run_id, op_id, slot]))

    def _producer(self, edge: Row) -> Neighbour:
        through, seen = None, set()
        while _is_pass_through(edge) and edge["op_id"] not in seen:
            seen.add(edge["op_id"])
            inputs = self.db.query(_INPUTS, [self.run_id, edge["op_id"]])
            if edge["slot"] >= len(inputs):
                break
            edge, through = inputs[edge["slot"]], through or edge["op_name"]
        return _neighbour(edge, through)


def _is_pass_through(op: Row) -> bool:
    return op["op_type"] in _PASS_THROUGH and not op["is_recorded"]


def _neighbour(edge: Row, through: str | None, is_result: bool = False) -> Neighbour:
    op = (edge["op_id"], edge["op_name"], edge["op_type"], edge.get("slot"))
    return Neighbour(*op, None, "not looked up", through, is_result)
