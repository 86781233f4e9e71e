"""What the tracing knows about particular types of op. Any other type gets the cautious answer."""

import re

LOOPS = frozenset({"While", "StatelessWhile"})
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
CONSTANTS = frozenset({"Const", "_EagerConst"})
SELECTS = frozenset({"Select", "SelectV2"})
CHECKS = frozenset({"CheckNumerics", "CheckNumericsV2"})
VARIABLE_READS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "Variable", "VariableV2"}
)
DATA_READS = frozenset(
    {"IteratorGetNext", "IteratorGetNextSync", "IteratorGetNextAsOptional"}
    | {"MultiDeviceIteratorGetNextFromShard", "DatasetToSingleElement"}
)
# In eager code, a batch may also be unpacked from an Optional.
BATCHES = DATA_READS | {"OptionalGetValue"}
# They bring in values from where the debugger does not look.
FOREIGN = frozenset({"EagerPyFunc", "PyFunc", "PyFuncStateless", "RestoreV2", "RemoteCall"})

SHAPE_READS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
# Looking at a value, as logging and assertions do, is not the same as dealing with it.
INSPECTIONS = SHAPE_READS | {"IsFinite", "IsInf", "IsNan", "StringFormat", "AsString"}
# A NaN does not show in what these give, but it makes the answer meaningless.
CHOICES = frozenset({"ArgMax", "ArgMin"})
COMPARISONS = frozenset({"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"})
# Their outputs are integers, booleans or text, so no inf or NaN gets through.
NEVER_FLOAT = (INSPECTIONS | CHOICES | COMPARISONS) | {
    *("Where", "All", "Any", "LogicalAnd", "LogicalNot", "LogicalOr", "InTopKV2", "Assert"),
    *("BroadcastGradientArgs", "VariableShape", "TensorListLength", "TensorListElementShape"),
}
# The positions of inputs that are indices or conditions.
INDEX_INPUTS = {
    "SparseSoftmaxCrossEntropyWithLogits": (1,),
    "GatherV2": (1, 2),
    "Select": (0,),
    "SelectV2": (0,),
    "Switch": (1,),
    "OneHot": (0, 1),
    "UnsortedSegmentSum": (1, 2),
}

# Singular at ordinary values, so they may well have made inf or NaN from finite inputs.
SINGULAR = frozenset(
    {"Log", "Log1p", "Sqrt", "Rsqrt", "Exp", "Expm1", "Pow", "RealDiv", "Div", "Reciprocal"}
    | {"Acos", "Asin", "Acosh", "Atanh", "Lgamma", "Digamma", "Xlogy", "Xdivy", "Cholesky"}
    | {"SqrtGrad", "RsqrtGrad", "ReciprocalGrad"}
)
LOGARITHMS = frozenset({"Log", "Log1p"})
RECIPROCALS = frozenset({"Reciprocal", "Inv", "Rsqrt"})
DIVISIONS = frozenset({"RealDiv", "Div"})
# The position of the input by which each divides.
DIVISORS = {"RealDiv": 1, "Div": 1, "SqrtGrad": 0}
# An infinity of one sign never comes out of these with the other.
KEEP_SIGN = frozenset(
    {"Exp", "Expm1", "Cast", "Add", "AddV2", "AddN", "BiasAdd", "Sum", "Mean", "Cumsum"}
)
# Any inf or NaN in an input shows in their output.
SPREAD_ALL = frozenset(
    {"Mul", "Add", "AddV2", "AddN", "BiasAdd", "Sub", "Neg", "Square", "SquaredDifference"}
    | {"MatMul", "Sum", "Mean"}
)
# These make NaN only from two infinities.
SUMS_OF_TWO = frozenset({"Add", "AddV2", "BiasAdd", "Sub"})

_MOVES = PLACEHOLDERS | {
    *("Identity", "IdentityN", "StopGradient", "Snapshot", "Reshape", "Transpose", "Squeeze"),
    *("ExpandDims", "ConcatV2", "Pack", "Unpack", "Split", "SplitV", "Slice", "StridedSlice"),
    *("GatherV2", "GatherNd", "Tile", "BroadcastTo", "Fill", "Pad", "PadV2", "Select", "SelectV2"),
    *("Maximum", "Minimum", "Max", "Min", "Relu", "EnsureShape", "MatrixBandPart"),
    *("Enter", "Exit", "Switch", "Merge", "NextIteration"),
}
_CONTAINERS = ("TensorList", "TensorArray", "Optional", "Stack")
_WRITE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?$|(Resource)?(Sparse)?Apply[A-Z]|ResourceScatter"
    r"|Scatter(Nd)?(Add|Sub|Mul|Div|Update)$|(Resource)?StridedSliceAssign$"
)


def only_moves(op_type: str | None) -> bool:
    """Whether every element of its output is an element of an input."""
    return op_type in _MOVES or (op_type or "").startswith(_CONTAINERS)


def writes_variable(op_type: str | None) -> bool:
    return bool(_WRITE.match(op_type or ""))
