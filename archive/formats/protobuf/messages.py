"""TensorFlow's messages, built from the descriptor set in protos/.

They live in a pool of their own, so TensorFlow can be imported in the same process, and loading
descriptors instead of generated code ties them to no protobuf version.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from archive.resources import bundled_folder


def _load_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    serialised = (bundled_folder("protos") / "descriptors.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(serialised).file:
        pool.Add(file)
    return pool


_POOL = _load_pool()


def message_class(name: str) -> Any:
    """Any message of protos/, such as "OpDef.ArgDef"."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tfarchive.{name}"))


if TYPE_CHECKING:
    # The fields exist only at run time. The names still say what a function takes.
    AllocationDescription: TypeAlias = Any
    AttrValue: TypeAlias = Any
    CostGraphDef: TypeAlias = Any
    DebugEvent: TypeAlias = Any
    DeviceStepStats: TypeAlias = Any
    Event: TypeAlias = Any
    FunctionDef: TypeAlias = Any
    GraphDef: TypeAlias = Any
    NodeDef: TypeAlias = Any
    NodeExecStats: TypeAlias = Any
    RunMetadata: TypeAlias = Any
    StepStats: TypeAlias = Any
    Summary: TypeAlias = Any
    TaggedRunMetadata: TypeAlias = Any
    TensorProto: TypeAlias = Any
    TensorShapeProto: TypeAlias = Any
    XEvent: TypeAlias = Any
    XLine: TypeAlias = Any
    XPlane: TypeAlias = Any
    XSpace: TypeAlias = Any
    XStat: TypeAlias = Any
else:
    AllocationDescription = message_class("AllocationDescription")
    AttrValue = message_class("AttrValue")
    CostGraphDef = message_class("CostGraphDef")
    DebugEvent = message_class("DebugEvent")
    DeviceStepStats = message_class("DeviceStepStats")
    Event = message_class("Event")
    FunctionDef = message_class("FunctionDef")
    GraphDef = message_class("GraphDef")
    NodeDef = message_class("NodeDef")
    NodeExecStats = message_class("NodeExecStats")
    RunMetadata = message_class("RunMetadata")
    StepStats = message_class("StepStats")
    Summary = message_class("Summary")
    TaggedRunMetadata = message_class("TaggedRunMetadata")
    TensorProto = message_class("TensorProto")
    TensorShapeProto = message_class("TensorShapeProto")
    XEvent = message_class("XEvent")
    XLine = message_class("XLine")
    XPlane = message_class("XPlane")
    XSpace = message_class("XSpace")
    XStat = message_class("XStat")
