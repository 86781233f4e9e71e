"""Covers the launcher's tracks, and waits for the program to import TensorFlow.

It imports nothing that Python has not loaded already: the program may have modules of those names.
"""

# ruff: noqa: PTH118, PTH120, PTH123

import os
import sys

_HERE = os.path.dirname(__file__)


def install() -> None:
    control = os.environ.pop("TFARCHIVE_RECORDING")
    first, separator, others = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
    if first == _HERE and separator:
        os.environ["PYTHONPATH"] = others
    elif first == _HERE:
        del os.environ["PYTHONPATH"]
    sys.path.remove(_HERE)
    sys.meta_path.insert(0, _ImportWatcher(control))
    report(control, "started", sys.executable)


def report(control: str, event: str, detail: str = "") -> None:
    """Tells the supervisor, by a file: a pipe would be one more descriptor for the program."""
    line = f"{event} {' '.join(detail.splitlines())}\n"
    try:
        with open(os.path.join(control, "events"), "ab") as events:
            events.write(line.encode(errors="replace"))
    except OSError:
        pass  # A full disk is no reason to end the program.


class _ImportWatcher:
    def __init__(self, control: str) -> None:
        self._control = control
        self._pid = os.getpid()

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "tensorflow" or os.getpid() != self._pid:
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (
            each.find_spec(name, path, target) for each in finders if hasattr(each, "find_spec")
        )
        spec = next(filter(None, found), None)
        if spec is None or spec.loader is None:
            report(self._control, "missing")
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_record(module):  # type: ignore[no-untyped-def]
            del loader.exec_module
            report(self._control, "importing")
            execute(module)
            sys.meta_path.remove(self)
            self._begin()

        loader.exec_module = execute_and_record  # type: ignore[method-assign]
        return spec

    def _begin(self) -> None:
        # This folder as a package, so that it need not be on sys.path.
        package = sys.modules["_tfarchive"] = type(sys)("_tfarchive")
        package.__path__ = [_HERE]
        try:
            __import__("_tfarchive._tfarchive_session", fromlist=["begin"]).begin(self._control)
        except Exception as error:
            report(self._control, "failed", f"{type(error).__name__}: {error}")
