"""The most that a reader accepts, set well above real use. docs/formats.md lists them."""

from archive.formats.errors import LimitError

_MIB = 1 << 20

# All that is read of a file to decide what it is.
HEAD_BYTES = 16 << 10

# One record of a dump or an event file. A FULL_TENSOR record holds a whole tensor.
MAX_RECORD_BYTES = 1024 * _MIB

# A file without framing is one message, and has to be parsed in one piece.
MAX_UNFRAMED_BYTES = 1024 * _MIB
# Text and JSON are parsed in Python, at many times their size in memory.
MAX_TEXT_BYTES = 256 * _MIB
MAX_DECOMPRESSED_BYTES = 256 * _MIB

# A capture of the largest size has about half as many events. Each takes 200 bytes to read.
MAX_CAPTURE_EVENTS = 50_000_000
# Its threads and streams, and the steps that it is divided into.
MAX_CAPTURE_LINES = 100_000
MAX_CAPTURE_STEPS = 1_000_000

# One program that XLA compiled, inside a capture. Past these, it is not read for its ops' names.
MAX_HLO_BYTES = 256 * _MIB
MAX_HLO_INSTRUCTIONS = 2_000_000
# The frames of an instruction's stack that are searched for the user's line.
MAX_HLO_FRAMES = 1000

# Messages inside messages. The binary parser of protobuf has this limit built in.
MAX_NESTING = 100

# A short value list can stand for any number of elements, and is never expanded to be measured.
MAX_TENSOR_ELEMENTS = 1 << 40
# TensorFlow's own limit.
MAX_TENSOR_RANK = 254
# Fixed-width strings take the longest one's room each, so an export can dwarf its tensor.
MAX_PADDED_STRING_BYTES = 1024 * _MIB

# The hyperparameters of one record, or the model's configuration that Keras logs.
MAX_PARAMS_BYTES = 16 * _MIB
MAX_PARAMS = 100_000
MAX_LAYERS = 10_000
# The names of one event file's scalars, images and so on. Each series is summed up and judged.
MAX_SUMMARY_TAGS = 25_000
MAX_NAME_LENGTH = 4096


def check_name(name: str | bytes) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise LimitError(f"a name is past the limit of {MAX_NAME_LENGTH:,} characters")


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(f"{what} is past the limit of {limit / _MIB:,.0f} MiB")


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise LimitError(f"the number of {what} is past the limit of {limit:,}")
