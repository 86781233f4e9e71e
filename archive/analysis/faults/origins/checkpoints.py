"""Turns what a tracer has learnt into JSON and back, so that the next analysis can go on from it.

Ops and outputs go by their ids, and origins and paths by their places in a list.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from archive.analysis.faults.diagnosis import Cause, Effect
from archive.analysis.faults.origins.attribution import Attribution
from archive.analysis.faults.origins.eager import Contents, EagerTensors
from archive.analysis.faults.origins.occurrences import Harm, Occurrence, Origin, origin_key
from archive.analysis.faults.origins.passes import Pass
from archive.analysis.faults.origins.program import Program
from archive.analysis.faults.origins.spread import Hop, Path, Spread
from archive.analysis.faults.origins.tracer import Tracer

Json = Any


def pack(tracer: Tracer) -> Json:
    """Call it between two executions."""
    return _Packer(tracer).pack()


def unpack(program: Program, state: Json, tracer: Tracer) -> None:
    """Brings a tracer that has followed no pass to where the packed one was."""
    _Unpacker(program, tracer).unpack(state)


class _Numbers(dict[Any, int]):
    """Numbers its keys from 0, as they are asked for."""

    def __missing__(self, key: object) -> int:
        self[key] = len(self)
        return self[key]


class _Packer:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._origins = {each: place for place, each in enumerate(tracer.origins.found.values())}
        self._paths, self._path_sets = _Numbers(), _Numbers()

    def pack(self) -> Json:
        tracer, origins, eager = self._tracer, self._tracer.origins, self._tracer.eager
        # The tensors that were unpacked share a few of these.
        distinct = {id(each): each for each in eager.paths.values()}
        path_sets = {key: self._path_set(each) for key, each in distinct.items()}
        return {
            "origins": list(map(self._origin, self._origins)),
            "in_variables": self._places(origins.in_variables),
            "is_data_read": origins.is_data_read,
            "possible_writes": list(map(self._harm, tracer.possible_writes)),
            "unconsumed": [[id_, *map(self._harm, each)] for id_, each in eager.unconsumed.items()],
            "pages": eager.tensors.packed_pages(),
            "contents": [
                [each.kinds, *map(self._places, (each.attribution.nan, each.attribution.inf))]
                for each in eager.tensors.contents
            ],
            "tensors_with_paths": list(eager.paths),
            "their_path_sets": [path_sets[id(each)] for each in eager.paths.values()],
            "path_sets": list(self._path_sets),
            "paths": list(self._paths),
        }

    def _places(self, origins: Iterable[Origin]) -> list[int]:
        return sorted(self._origins[each] for each in origins)

    def _origin(self, origin: Origin) -> Json:
        harmless = None if origin.fault else origin.harmless_spread
        return [
            *map(_packed_occurrence, (origin.first, origin.latest)),
            origin.all_kinds,
            origin.count - self._tracer.dataset_counts.get(origin, 0),
            origin.fault and self._harm(origin.fault),
            harmless and self._spread(harmless()),
        ]

    def _harm(self, harm: Harm) -> Json:
        where = (_packed_occurrence(harm.occurrence), harm.effect.value, _packed_pass(harm.at))
        return [self._origins[harm.origin], *where, self._spread(harm.spread())]

    def _spread(self, spread: Spread) -> Json:
        masked_by = spread.masked_by and spread.masked_by.op_id
        return [self._path(spread.path), spread.tensors, spread.variables, masked_by]

    def _path(self, path: Path) -> int:
        return self._paths[tuple((hop.op.op_id, hop.kinds) for hop in path)]

    def _path_set(self, paths: Mapping[Origin, Path]) -> int:
        pairs = sorted((self._origins[origin], self._path(path)) for origin, path in paths.items())
        return self._path_sets[tuple(pairs)]


def _packed_occurrence(each: Occurrence) -> Json:
    facts = (each.kinds, each.cause.value, _packed_pass(each.at), each.follows_bad_variable)
    return [each.output.output_id, *facts]


def _packed_pass(at: Pass) -> Json:
    return [at.number, at.step, at.seq, at.op and at.op.op_id, at.input_ids]


class _Unpacker:
    def __init__(self, program: Program, tracer: Tracer) -> None:
        self._program, self._tracer, self._found = program, tracer, tracer.origins.found
        self._origins: list[Origin] = []
        self._paths: list[Path] = []

    def unpack(self, state: Json) -> None:
        tracer, eager, ops = self._tracer, self._tracer.eager, self._program.ops
        self._paths = [[Hop(ops[id_], kinds) for id_, kinds in path] for path in state["paths"]]
        for first, *_ in state["origins"]:
            # Those of the input pipeline have been found again.
            new = self._occurrence(first)
            origin = Origin(new, new, new.kinds, count=0)
            self._origins.append(self._found.setdefault(origin_key(new.output), origin))
        for origin, packed in zip(self._origins, state["origins"], strict=True):
            _, latest, origin.all_kinds, count, fault, harmless = packed
            origin.latest = self._occurrence(latest)
            origin.count += count
            origin.fault = fault and self._harm(*fault)
            origin.harmless_spread = harmless and self._spread(*harmless)
        tracer.origins.in_variables = self._at(state["in_variables"])
        tracer.origins.is_data_read = state["is_data_read"]
        tracer.possible_writes = [self._harm(*each) for each in state["possible_writes"]]
        eager.unconsumed = {
            tensor_id: [self._harm(*each) for each in harms]
            for tensor_id, *harms in state["unconsumed"]
        }
        contents = (
            Contents(kinds, Attribution(self._at(nan), self._at(inf)))
            for kinds, nan, inf in state["contents"]
        )
        eager.tensors = EagerTensors(state["pages"], contents)
        path_sets = [
            {self._origins[origin]: self._paths[path] for origin, path in pairs}
            for pairs in state["path_sets"]
        ]
        theirs = map(path_sets.__getitem__, state["their_path_sets"])
        eager.paths = OrderedDict(zip(state["tensors_with_paths"], theirs, strict=True))

    def _at(self, places: Iterable[int]) -> frozenset[Origin]:
        return frozenset(self._origins[each] for each in places)

    def _harm(self, origin: int, occurrence: Json, effect: str, at: Json, spread: Json) -> Harm:
        where = (self._occurrence(occurrence), Effect(effect), self._pass(*at))
        return Harm(self._origins[origin], *where, self._spread(*spread))

    def _spread(
        self, path: int, tensors: int | None, variables: int, masked_by: int | None
    ) -> Callable[[], Spread]:
        mask = None if masked_by is None else self._program.ops[masked_by]
        return partial(Spread, self._paths[path], tensors, variables, mask)

    def _occurrence(self, packed: Json) -> Occurrence:
        output_id, kinds, cause, packed_pass, follows_bad_variable = packed
        output, at = self._program.outputs[output_id], self._pass(*packed_pass)
        if at.number == 0:
            return self._found[origin_key(output)].first
        return Occurrence(output, kinds, Cause(cause), at, follows_bad_variable)

    def _pass(
        self, number: int, step: int | None, seq: int | None, op_id: int | None, inputs: list[int]
    ) -> Pass:
        op = None if op_id is None else self._program.ops[op_id]
        return Pass(number, (), step, seq, op, inputs)
