"""Measures what each mode of `tfarchive record` adds to a training step, and prints a table.

    python benchmarks/capture_overhead.py /path/to/python-with-tensorflow

Each mode is a process of its own under the real launcher. Nothing is ingested meanwhile.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODES = [
    "NO_TENSOR",
    "SHAPE",
    "CURT_HEALTH",
    "CONCISE_HEALTH",
    "FULL_HEALTH",
    "FULL_TENSOR",
    "PROFILE",
]
# Each has a width, a batch size, whether it is a tf.function, and the steps to time.
WORKLOADS = {
    "small graph": (32, 32, True, 100),
    "large graph": (512, 256, True, 12),
    "small, eager": (32, 32, False, 12),
}
SIZED = "large graph"
LAYERS = 4
WARM_UP_STEPS = 3


def train(width, batch, is_graph, steps):
    """The median seconds of a step of gradient descent on a dense network."""
    import tensorflow as tf

    weights = [tf.Variable(tf.random.normal([width, width]) / width**0.5) for _ in range(LAYERS)]
    inputs = tf.random.normal([batch, width])

    def step():
        with tf.GradientTape() as tape:
            hidden = inputs
            for weight in weights:
                hidden = tf.nn.relu(hidden @ weight)
            loss = tf.reduce_mean(tf.square(hidden - inputs))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.01 * gradient)
        return loss

    run = tf.function(step) if is_graph else step
    seconds = []
    for _ in range(WARM_UP_STEPS + steps):
        started = time.perf_counter()
        run().numpy()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[WARM_UP_STEPS:])


def work(result, folder):
    """Runs in TensorFlow's interpreter."""

    def traced_bytes():
        time.sleep(0.6)  # For the launcher's next flush.
        return sum(path.stat().st_size for path in folder.glob("*.graph_execution_traces"))

    figures = {}
    for name, workload in WORKLOADS.items():
        before = traced_bytes() if name == SIZED else 0
        figures[name] = train(*workload)
        if name == SIZED:
            figures["bytes"] = (traced_bytes() - before) / (WARM_UP_STEPS + workload[-1])
    result.write_text(json.dumps(figures))


def measure(python, mode):
    from archive.record.command import PythonCommand
    from archive.record.folder import DumpFolder
    from archive.record.settings import Mode, Settings
    from archive.record.signals import SignalRelay
    from archive.record.supervisor import Supervisor

    with tempfile.TemporaryDirectory() as scratch:
        result, folder = Path(scratch, "result"), Path(scratch, "files")
        words = [python, __file__, "--work", str(result), str(folder)]
        if mode is None:
            subprocess.run(words, check=True)
        else:
            settings = Settings(Mode.parse(mode))
            with DumpFolder(folder) as files, SignalRelay() as relay:
                files.begin()
                supervisor = Supervisor(PythonCommand.parse(words), settings, files, sys.exit)
                if supervisor.run(relay) or not files.sources():
                    sys.exit(f"The program failed, or recorded nothing, in {mode}.")
        return json.loads(result.read_text())


def main(python):
    from archive import text

    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    plain = measure(python, None)
    print(f"| mode | {' | '.join(WORKLOADS)} | traces of a {SIZED} step |")
    print("|---|" + "--:|" * (len(WORKLOADS) + 1))
    times = " | ".join(f"{plain[name] * 1000:.2f} ms" for name in WORKLOADS)
    print(f"| not recorded | {times} | |", flush=True)
    for mode in MODES:
        figures = measure(python, mode)
        ratios = " | ".join(f"{figures[name] / plain[name]:.1f}x" for name in WORKLOADS)
        size = text.size(round(figures["bytes"])) if figures["bytes"] else ""
        print(f"| `{mode.lower()}` | {ratios} | {size} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        work(*map(Path, sys.argv[2:]))
    elif len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        sys.exit(__doc__)
