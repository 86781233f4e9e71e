"""Keeps probes out of all that the program saves, while the graphs that it runs keep them.

Whatever saves, converts or logs a graph first has TensorFlow serialise it, in one of a few places.
"""

from __future__ import annotations

import copy
import itertools
from importlib import import_module
from typing import Any

from ._tfarchive_graphs import has_state, rename_functions, strip_function, strip_graph
from ._tfarchive_probes import is_probe, tensorflow, wrap

_IGNORE_STATE, _REFUSE_STATE = 1, 2  # Values of tf.data's ExternalStatePolicy.
_numbers = itertools.count()


def strip_what_is_saved() -> None:
    wrap(tensorflow("framework.ops").Graph, "_as_graph_def", _as_graph_def)
    wrap(tensorflow("framework.meta_graph"), "create_meta_graph_def", _create_meta_graph_def)
    wrap(tensorflow("framework.importer"), "_import_graph_def_internal", _import_graph_def)
    wrap(tensorflow("eager.context").Context, "export_run_metadata", _export_run_metadata)
    wrap(tensorflow("client.session").BaseSession, "run", _run_session)
    concrete = tensorflow("eager.function").ConcreteFunction
    definition = concrete.function_def.fget
    concrete.function_def = property(lambda function: _stripped_function(definition(function)))

    # tf.data serialises its functions in C++.
    datasets = tensorflow("ops.gen_dataset_ops")
    wrap(datasets, "dataset_to_graph", _dataset_to_graph)
    wrap(datasets, "dataset_to_graph_v2", _dataset_to_graph_v2)
    wrap(datasets, "serialize_iterator", _serialize_iterator)
    experimental = tensorflow("ops.gen_experimental_dataset_ops")
    for name in ("snapshot_dataset_v2", "register_dataset", "register_dataset_v2"):
        wrap(experimental, name, _with_stripped_dataset)


def _as_graph_def(original: Any, *arguments: Any, **keywords: Any) -> Any:
    graph, version = original(*arguments, **keywords)
    strip_graph(graph)
    return graph, version


def _create_meta_graph_def(original: Any, *arguments: Any, **keywords: Any) -> Any:
    """Strips an export of one scope, or without devices, which is put together op by op."""
    if keywords.get("graph_def") is not None:
        strip_graph(keywords["graph_def"])
    return original(*arguments, **keywords)


def _import_graph_def(original: Any, graph: Any, *arguments: Any, **keywords: Any) -> Any:
    """Renames stripped functions on import, if their originals with probes are registered."""
    context = tensorflow("eager.context").context()
    target = tensorflow("framework.ops").get_default_graph()

    def has_probed_namesake(name: str) -> bool:
        if target._is_function(name):
            namesake = target._get_function(name).cached_definition
        elif context._initialized and context.has_function(name):
            namesake = context.get_function_def(name)
        else:
            return False
        return any(is_probe(node.name) for node in namesake.node_def)

    functions = graph.library.function if hasattr(graph, "library") else ()
    names = [function.signature.name for function in functions]
    if any(map(has_probed_namesake, names)):
        graph = copy.deepcopy(graph)
        _rename(graph, names)
        _register_functions(graph)
    return original(graph, *arguments, **keywords)


def _rename(graph: Any, names: Any) -> None:
    number = next(_numbers)
    rename_functions(graph, {name: f"{name}_{number}" for name in names})


def _register_functions(graph: Any) -> None:
    context = tensorflow("eager.context").context()
    for function in graph.library.function:
        if not context.has_function(function.signature.name):
            context.add_function_def(function)


def _stripped_function(definition: Any) -> Any:
    stripped = copy.deepcopy(definition)
    return stripped if strip_function(stripped) else definition


def _export_run_metadata(original: Any, context: Any) -> Any:
    return _strip_run_metadata(original(context))


def _run_session(
    original: Any,
    session: Any,
    fetches: Any,
    feed_dict: Any = None,
    options: Any = None,
    run_metadata: Any = None,
) -> Any:
    results = original(session, fetches, feed_dict, options, run_metadata)
    _strip_run_metadata(run_metadata)
    return results


def _strip_run_metadata(metadata: Any) -> Any:
    if metadata is not None:
        graphs = list(metadata.partition_graphs)
        for each in metadata.function_graphs:
            graphs += [each.pre_optimization_graph, each.post_optimization_graph]
            graphs += each.partition_graphs
        for graph in graphs:
            strip_graph(graph)
        for timings in (device.node_stats for device in metadata.step_stats.dev_stats):
            for index in reversed(range(len(timings))):
                if is_probe(timings[index].node_name):
                    del timings[index]
    return metadata


def _dataset_to_graph(original: Any, dataset: Any, **keywords: Any) -> Any:
    lenient = {"allow_stateful": True}
    return _serialize_dataset(original, dataset, keywords, lenient, not keywords.get(*lenient))


def _dataset_to_graph_v2(original: Any, dataset: Any, **keywords: Any) -> Any:
    lenient = {"external_state_policy": _IGNORE_STATE}
    refuses_state = keywords.get("external_state_policy") == _REFUSE_STATE
    return _serialize_dataset(original, dataset, keywords, lenient, refuses_state)


def _serialize_dataset(
    original: Any, dataset: Any, keywords: Any, lenient: Any, refuses_state: bool
) -> Any:
    serialized = original(dataset, **{**keywords, **lenient})
    if not _is_eager():
        return serialized
    graph = _parse(serialized)
    changed = strip_graph(graph)
    if not changed or (refuses_state and _dataset_has_state(graph)):
        return original(dataset, **keywords)
    _rename(graph, changed)
    return tensorflow("framework.constant_op").constant(graph.SerializeToString())


def _dataset_has_state(graph: Any) -> bool:
    """Whether tf.data would find state. It excuses assertions and its own ops."""
    return any(
        has_state(node.op) and node.op not in ("Assert", "If", "While") and "Dataset" not in node.op
        for function in graph.library.function
        for node in function.node_def
    )


def _with_stripped_dataset(original: Any, dataset: Any, *arguments: Any, **keywords: Any) -> Any:
    """Strips a dataset for a snapshot, which hashes its graph, or a service, which is sent it."""
    if _is_eager():
        datasets = tensorflow("ops.gen_dataset_ops")
        graph = _parse(datasets.dataset_to_graph_v2.__wrapped__(dataset, _IGNORE_STATE))
        if changed := strip_graph(graph):
            _rename(graph, changed)
            _register_functions(graph)
            experimental = tensorflow("ops.gen_experimental_dataset_ops")
            dataset = experimental.dataset_from_graph(graph.SerializeToString())
    return original(dataset, *arguments, **keywords)


def _serialize_iterator(
    original: Any, iterator: Any, external_state_policy: int = 0, name: Any = None
) -> Any:
    """Lets tf.data checkpoint a function whose only state is its probes."""
    if _is_eager() and external_state_policy == _REFUSE_STATE:
        try:
            return original(iterator, external_state_policy, name)
        except tensorflow("framework.errors").FailedPreconditionError as error:
            if not any(op in error.message for op in ("DebugIdentity", "StatefulPartitionedCall")):
                raise
    return original(iterator, _IGNORE_STATE, name)


def _is_eager() -> bool:
    return bool(tensorflow("eager.context").executing_eagerly())


def _parse(serialized: Any) -> Any:
    graph_def = import_module("tensorflow.core.framework.graph_pb2").GraphDef
    return graph_def.FromString(serialized.numpy())
