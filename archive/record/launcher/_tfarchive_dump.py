"""Records with TensorFlow's debugger."""

from __future__ import annotations

import logging
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._tfarchive_probes import (
    SessionProbes,
    adding_probes,
    keep_probes_out_of_gradients,
    keep_summaries_deterministic,
    tensorflow,
)
from ._tfarchive_pruning import probe_only_what_runs
from ._tfarchive_room import Room
from ._tfarchive_saving import strip_what_is_saved

# The debugger's summary op has no kernel for these, and would raise in the program.
_NARROW_FLOATS = ("float8", "float6", "float4")


class Dump:
    def __init__(
        self, settings: dict[str, Any], report: Callable[..., None], traces_functions: bool = True
    ) -> None:
        self._settings = settings
        self._report = report
        self.is_disabled = False
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._control_flow = tensorflow("ops.control_flow_util")
        self._config = tensorflow("framework.config")

        # First, so that nothing is recorded with a TensorFlow whose saving cannot be kept clean.
        strip_what_is_saved()
        if traces_functions:
            keep_probes_out_of_gradients()
            probe_only_what_runs(report)
        keep_summaries_deterministic()
        self._room = Room(settings)

        dumping = tensorflow("debug.lib.dumping_callback")
        silenced = logging.root.manager.disable
        logging.disable(max(silenced, logging.INFO))
        try:
            self._writer = dumping.enable_dump_debug_info(
                settings["folder"],
                tensor_debug_mode=settings["mode"],
                circular_buffer_size=-1,
                op_regex=settings["op_regex"],
                tensor_dtypes=self._is_recorded_dtype,
            )
        finally:
            logging.disable(silenced)
        # Out of TensorFlow's sight, so that the program can start and end a dump of its own.
        self.callback = dumping._state.dumping_callback
        self._write_op = self.callback.callback
        self._session_probes = SessionProbes(self.callback)
        if not traces_functions:  # It would keep every function alive.
            dumping.function_lib.CONCRETE_FUNCTION_CALLBACKS.remove(self.callback.function_callback)
        del dumping._state.dumping_callback
        dumping.op_callbacks.remove_op_callback(self._write_op)

    def on_op(
        self, op_type: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any, graph: Any
    ) -> None:
        if self.is_disabled:
            return
        try:
            if graph is None:
                self._write_op(op_type, inputs, attrs, outputs, op_name=op_name)
            else:
                self._add_probes(op_type, inputs, attrs, outputs, op_name, graph)
        finally:
            self._stop_unless(self._room.require_headroom)

    def _add_probes(
        self, op_type: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any, graph: Any
    ) -> None:
        if graph not in self._graphs:
            self._graphs.add(graph)
            self._report_xla(graph)
        if not _is_saved_with_iterators(graph) and not self._is_compiled(graph):
            self._session_probes.order(graph, op_type, op_name, inputs)
            with adding_probes(graph, outputs):
                self._write_op(op_type, inputs, attrs, outputs, op_name=op_name, graph=graph)

    def save(self) -> None:
        try:
            self._flush()
        finally:
            self._stop_unless(self._room.require_writable)

    def _flush(self) -> None:
        # Sources, frames and graphs go first, since executions and traces refer to them.
        self._writer.FlushNonExecutionFiles()
        self._writer.FlushExecutionFiles()

    tick = save

    def _stop_unless(self, require_room: Callable[[], None]) -> None:
        """Ends the recording if room is short, and leaves what there is to the program."""
        try:
            require_room()
        except OSError:
            with suppress(Exception):
                self._flush()
            self.disable()
            self._room.release()  # No sooner, or records would follow the ones that were dropped.
            raise

    def disable(self) -> None:
        """Sends all further writes nowhere: those of probes, and of a forked child's buffers."""
        self.is_disabled = True
        with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
            files = [path.stat() for path in Path(self._settings["folder"]).glob("tfdbg_events.*")]
            for descriptor in [int(path.name) for path in Path("/dev/fd").iterdir()]:
                with suppress(OSError):
                    if any(os.path.samestat(os.fstat(descriptor), file) for file in files):
                        os.dup2(nowhere.fileno(), descriptor, inheritable=False)

    def _is_recorded_dtype(self, dtype: Any) -> bool:
        if dtype._is_ref_dtype:  # A variable itself, which may not have a value yet.
            return False
        if self._settings["mode"] != "FULL_TENSOR" and dtype.name.startswith(_NARROW_FLOATS):
            return False
        return not self._settings["dtypes"] or dtype.base_dtype.name in self._settings["dtypes"]

    def _is_compiled(self, graph: Any) -> bool:
        return bool(self._control_flow.GraphOrParentsInXlaContext(graph))

    def _report_xla(self, graph: Any) -> None:
        flags = dict(flag.partition("=")[::2] for flag in os.getenv("TF_XLA_FLAGS", "").split())
        if self._is_compiled(graph):
            self._report("xla", getattr(graph, "name", ""))
        elif flags.get("--tf_xla_auto_jit", "0") not in ("0", "-1"):
            self._report("auto_jit", "TF_XLA_FLAGS")
        elif self._config.get_optimizer_jit():
            self._report("auto_jit", "tf.config.optimizer.set_jit")


def _is_saved_with_iterators(graph: Any) -> bool:
    """Whether the graph is of a dataset that `map` gives as an element.

    Such a dataset goes into checkpoints whole, by way of C++ alone, so it must get no probes.
    """
    names = []
    while graph is not None:
        names.append(getattr(graph, "name", ""))
        graph = getattr(graph, "outer_graph", None)
    of_datasets = [name for name in names if name.startswith("Dataset_")]
    return any(name.startswith("Dataset_map_") for name in of_datasets[1:])
