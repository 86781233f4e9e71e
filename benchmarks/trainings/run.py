"""Runs trainings in one process. Usage: run.py [--xla] TRAINING ...

A training is a function here, as healthy.gan, or a script with its argument, as cases.frozen.stop.
"""

import importlib
import runpy
import sys
from pathlib import Path

import keras


def compile_with_xla():
    """As is Keras's default on a GPU."""
    plain = keras.Model.compile

    def compiled(model, *arguments, **options):
        plain(model, *arguments, **{**options, "jit_compile": not options.get("run_eagerly")})

    keras.Model.compile = compiled


def run(training):
    module, name, *arguments = training.split(".")
    keras.mixed_precision.set_global_policy("float32")
    keras.utils.set_random_seed(0)
    if module == "cases":
        sys.argv[1:] = arguments
        runpy.run_path(str(Path(__file__).with_name(module) / f"{name}.py"))
    else:
        getattr(importlib.import_module(module), name)()


if __name__ == "__main__":
    for word in sys.argv[1:]:
        compile_with_xla() if word == "--xla" else run(word)
