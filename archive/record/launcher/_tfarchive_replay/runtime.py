"""Runs ops and functions where no tape, op callback or device scope of the program applies."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from .._tfarchive_probes import tensorflow

numpy: Any = import_module("numpy")

# DataType numbers.
FLOAT32, FLOAT64, INT32, INT64, BFLOAT16, FLOAT16, RESOURCE = 1, 2, 3, 9, 14, 19, 20
FLOATS = frozenset({FLOAT32, FLOAT64, BFLOAT16, FLOAT16})
CPU = "/device:CPU:0"

_context = tensorflow("eager.context")
_execute = tensorflow("pywrap_tfe").TFE_Py_Execute
_numbers = itertools.count()


def proto(module: str) -> Any:
    return import_module(f"tensorflow.core.{module}_pb2")


def context() -> Any:
    return _context.context()


def unique(name: str) -> str:
    return f"{name}_tfarchive_{next(_numbers)}"


def run(op: str, inputs: Sequence[Any], outputs: int, device: str = CPU, **attrs: Any) -> Any:
    flat = tuple(itertools.chain(*attrs.items()))
    return _execute(context()._handle, device, op, list(inputs), flat, outputs) or []


def is_float(tensor: Any) -> bool:
    return tensor._datatype_enum() in FLOATS


def is_finite(tensor: Any) -> bool:
    return not is_float(tensor) or bool(numpy.isfinite(tensor._numpy()).all())


def byte_size(tensor: Any) -> int:
    dtype = tensor.dtype
    if dtype.name == "string":
        return sum(map(len, numpy.ravel(numpy.array(tensor._numpy(), object))))
    return int(tensor._num_elements() * dtype.size) if dtype.is_numpy_compatible else 0


def variable_dtype(handle: Any) -> int | None:
    """The dtype of the variable that a resource is. None for another resource, such as a table."""
    described = getattr(getattr(handle, "_handle_data", None), "shape_and_type", None)
    return int(described[0].dtype) if described and len(described) == 1 else None


def read(handle: Any) -> Any:
    """A variable's value. It shares the variable's memory until the next update copies that."""
    return run("ReadVariableOp", [handle], 1, handle.device, dtype=variable_dtype(handle))[0]


def on_host(tensor: Any) -> Any:
    """The tensor in main memory, since an accelerator's is too scarce to keep copies in."""
    if "CPU" in tensor.backing_device:
        return tensor
    return tensor._copy_nograd(context(), CPU)


def new_variable(value: Any, device: str) -> Any:
    dtype = value._datatype_enum()
    attrs = {"dtype": dtype, "shape": value._shape_tuple()}
    [handle] = run("VarHandleOp", [], 1, device, shared_name=_context.anonymous_name(), **attrs)
    tensorflow("ops.resource_variable_ops")._set_handle_shapes_and_types(
        handle,
        tensorflow("ops.handle_data_util").create_handle_data(value.shape, value.dtype),
        False,
    )
    run("AssignVariableOp", [handle, value], 0, device, dtype=dtype)
    return handle


class Queue:
    """Carries tensors out of a function, from any depth of it, and also if it then raises."""

    def __init__(self, dtypes: Sequence[int], shapes: Sequence[Sequence[int]] = ()) -> None:
        self.dtypes = list(dtypes)
        self.op = "PaddingFIFOQueueV2" if shapes else "FIFOQueueV2"
        self.attrs: dict[str, Any] = {
            "component_types": self.dtypes,
            "shapes": [list(each) for each in shapes],
            "shared_name": unique("queue"),
        }
        [self._handle] = run(self.op, [], 1, **self.attrs)

    def take_each(self) -> list[list[Any]]:
        [size] = run("QueueSizeV2", [self._handle], 1)
        count, types = len(self.dtypes), self.dtypes
        return [
            run("QueueDequeueV2", [self._handle], count, component_types=types)
            for _ in range(size._numpy())
        ]

    def take_stacked(self) -> list[Any]:
        """Takes everything as one array for each component. The queue must have shapes."""
        [size] = run("QueueSizeV2", [self._handle], 1)
        count, types = len(self.dtypes), self.dtypes
        taken = run("QueueDequeueManyV2", [self._handle, size], count, component_types=types)
        return [each._numpy() for each in taken]


class Function:
    """Function definitions that stay registered while this lives. The last one is called."""

    def __init__(self, definitions: Sequence[Any]) -> None:
        self._names: list[str] = []
        self._context = context()
        for each in definitions:
            self._context.add_function_def(each)
            self._names.append(each.signature.name)
        self.name = self._names[-1]
        self.output_count = len(definitions[-1].signature.output_arg)

    def __call__(self, inputs: Sequence[Any], device: str) -> Any:
        """Runs it op by op, as it is written: nothing is fused, folded or compiled."""
        config = self._context.config
        options = config.graph_options
        options.rewrite_options.disable_meta_optimizer = True
        options.optimizer_options.opt_level = options.optimizer_options.L0
        options.optimizer_options.global_jit_level = options.optimizer_options.OFF
        config.allow_soft_placement, config.log_device_placement = True, False
        attrs = {"executor_type": "", "config_proto": config.SerializeToString()}
        return run(self.name, inputs, self.output_count, device, **attrs)

    def __del__(self) -> None:
        with suppress(Exception):  # The interpreter may be half gone.
            for name in reversed(self._names):
                self._context.remove_function(name)
