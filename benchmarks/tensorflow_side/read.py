"""Times TensorFlow's own readers, leaving out its import. Usage: read.py dump|events FOLDER

Prints the seconds to index, and the seconds to index and then read everything.
"""

import sys
import time
from pathlib import Path

import tensorflow as tf
from tensorflow.python.debug.lib.debug_events_reader import DebugDataReader


def read_dump(folder):
    with DebugDataReader(folder) as reader:
        reader.update()
        indexed = time.perf_counter()
        for digest in reader.executions(digest=True):
            reader.execution_to_tensor_values(reader.read_execution(digest))
        for digest in reader.graph_execution_traces(digest=True):
            reader.graph_execution_trace_to_tensor_value(digest)
    return indexed


def read_events(folder):
    [path] = Path(folder).glob("events.out.tfevents.*")
    for event in tf.compat.v1.train.summary_iterator(str(path)):
        metadata = tf.compat.v1.RunMetadata.FromString(event.tagged_run_metadata.run_metadata)
        for device in metadata.step_stats.dev_stats:
            for node in device.node_stats:
                read_fields(node)
    return time.perf_counter()


def read_fields(message):
    """Protobuf makes a Python value only when asked, and the archive stores every one."""
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                read_fields(each)


if __name__ == "__main__":
    started = time.perf_counter()
    indexed = {"dump": read_dump, "events": read_events}[sys.argv[1]](sys.argv[2])
    print(indexed - started, time.perf_counter() - started)
