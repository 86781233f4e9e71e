"""Times TensorFlow's own readers, leaving out its import. Usage: read.py WORK FOLDER

Prints the seconds that the work took.
"""

import sys
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorflow.python.debug.lib.debug_events_reader import DebugDataReader


def index_dump(folder):
    reader = DebugDataReader(folder)
    reader.update()
    return reader


def read_dump(folder):
    reader = index_dump(folder)
    # Each record is read once: seeking backwards makes the reader start from the file's beginning.
    for digest in reader.executions(digest=True):
        reader.execution_to_tensor_values(digest)
    for digest in reader.graph_execution_traces(digest=True):
        reader.graph_execution_trace_to_tensor_value(digest)
    return reader


def read_scalars(folder):
    folders = sorted({path.parent for path in Path(folder).rglob("events.out.tfevents.*")})
    keep_all = {"scalars": 0, "tensors": 0}
    return [EventAccumulator(str(each), size_guidance=keep_all).Reload() for each in folders]


WORK = {work.__name__: work for work in (index_dump, read_dump, read_scalars)}

if __name__ == "__main__":
    started = time.perf_counter()
    kept = WORK[sys.argv[1]](sys.argv[2])  # Freeing it is no part of reading.
    print(time.perf_counter() - started)
