"""TensorFlow's messages, built from the descriptor set in protos/.

They live in a pool of their own, so TensorFlow can be imported in the same process, and loading
descriptors instead of generated code ties them to no protobuf version.
"""

from typing import Any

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
    """Gives the class of any message of protos/, such as "OpDef.ArgDef"."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tfarchive.{name}"))


# The fields exist only at run time. As annotations, the names still say what a function takes.
AllocationDescription: Any = message_class("AllocationDescription")
AttrValue: Any = message_class("AttrValue")
CostGraphDef: Any = message_class("CostGraphDef")
DebugEvent: Any = message_class("DebugEvent")
Event: Any = message_class("Event")
FunctionDef: Any = message_class("FunctionDef")
GraphDef: Any = message_class("GraphDef")
HloProto: Any = message_class("HloProto")
HParamsPluginData: Any = message_class("HParamsPluginData")
NodeDef: Any = message_class("NodeDef")
NodeExecStats: Any = message_class("NodeExecStats")
RunMetadata: Any = message_class("RunMetadata")
StepStats: Any = message_class("StepStats")
Summary: Any = message_class("Summary")
TaggedRunMetadata: Any = message_class("TaggedRunMetadata")
TensorProto: Any = message_class("TensorProto")
TensorShapeProto: Any = message_class("TensorShapeProto")
XEventMetadata: Any = message_class("XEventMetadata")
XLine: Any = message_class("XLine")
XLineOutline: Any = message_class("XLineOutline")
XPlaneOutline: Any = message_class("XPlaneOutline")
XSpace: Any = message_class("XSpace")
XSpaceOutline: Any = message_class("XSpaceOutline")
XStat: Any = message_class("XStat")
