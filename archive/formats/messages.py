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
    AllocatorMemoryUsed: TypeAlias = Any
    AttrValue: TypeAlias = Any
    CodeLocation: TypeAlias = Any
    CostGraphDef: TypeAlias = Any
    DebugEvent: TypeAlias = Any
    DebugMetadata: TypeAlias = Any
    DebuggedDevice: TypeAlias = Any
    DebuggedGraph: TypeAlias = Any
    DeviceStepStats: TypeAlias = Any
    Event: TypeAlias = Any
    Execution: TypeAlias = Any
    FunctionDef: TypeAlias = Any
    GraphDef: TypeAlias = Any
    GraphExecutionTrace: TypeAlias = Any
    GraphOpCreation: TypeAlias = Any
    NodeDef: TypeAlias = Any
    NodeExecStats: TypeAlias = Any
    RunMetadata: TypeAlias = Any
    SourceFile: TypeAlias = Any
    StackFrameWithId: TypeAlias = Any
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
    AllocatorMemoryUsed = message_class("AllocatorMemoryUsed")
    AttrValue = message_class("AttrValue")
    CodeLocation = message_class("CodeLocation")
    CostGraphDef = message_class("CostGraphDef")
    DebugEvent = message_class("DebugEvent")
    DebugMetadata = message_class("DebugMetadata")
    DebuggedDevice = message_class("DebuggedDevice")
    DebuggedGraph = message_class("DebuggedGraph")
    DeviceStepStats = message_class("DeviceStepStats")
    Event = message_class("Event")
    Execution = message_class("Execution")
    FunctionDef = message_class("FunctionDef")
    GraphDef = message_class("GraphDef")
    GraphExecutionTrace = message_class("GraphExecutionTrace")
    GraphOpCreation = message_class("GraphOpCreation")
    NodeDef = message_class("NodeDef")
    NodeExecStats = message_class("NodeExecStats")
    RunMetadata = message_class("RunMetadata")
    SourceFile = message_class("SourceFile")
    StackFrameWithId = message_class("StackFrameWithId")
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
