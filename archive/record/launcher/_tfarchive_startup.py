"""Takes the launcher out of the environment, and waits for the program to import TensorFlow.

It imports only what Python has built in or loaded: the program may have modules of other names.
"""

# ruff: noqa: PTH118, PTH120, PTH123

import _thread
import atexit
import os
import sys

_HERE = os.path.dirname(__file__)
# All events fit into the file's first block, so they can be written when the disk is full.
_DETAIL_LENGTH = 600
_MESSAGE_LENGTH = 16_000
_FRAMES_AT_EACH_END = 40


def install() -> None:
    control = os.environ.pop("TFARCHIVE_RECORDING")
    first, separator, others = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
    if first == _HERE and separator:
        os.environ["PYTHONPATH"] = others
    elif first == _HERE:
        del os.environ["PYTHONPATH"]
    sys.path.remove(_HERE)
    sys.meta_path.insert(0, _ImportWatcher(control))
    _watch_for_exceptions(control)
    report_event(control, "started", sys.executable)


def report_event(control: str, event: str, detail: str = "") -> None:
    """Tells the supervisor of an Event, by a file: the program would see a pipe's descriptor."""
    line = f"{event} {' '.join(detail.splitlines())[:_DETAIL_LENGTH]}\n"
    try:
        with open(os.path.join(control, "events"), "ab") as events:
            events.write(line.encode(errors="replace"))
    except OSError:
        pass  # A full disk is no reason to end the program.


def report_uncaught(control: str) -> None:
    """Reports the uncaught exception, which Python leaves in `sys` whatever hook showed it."""
    if (error := getattr(sys, "last_value", None)) is not None:
        _report_exception(os.path.join(control, "exception"), error, None)


def _watch_for_exceptions(control: str) -> None:
    pid = os.getpid()
    atexit.register(lambda: report_uncaught(control) if os.getpid() == pid else None)

    # `threading` takes its hook from `_thread` when it is first imported.
    threading = sys.modules.get("threading")
    owner, name = (threading, "excepthook") if threading else (_thread, "_excepthook")
    show, is_first = getattr(owner, name), _thread.allocate_lock()

    def on_thread_exception(failure):  # type: ignore[no-untyped-def]
        is_ours = os.getpid() == pid and not issubclass(failure.exc_type, SystemExit)
        if is_ours and is_first.acquire(blocking=False):
            thread = getattr(failure.thread, "name", "unnamed")
            _report_exception(os.path.join(control, "thread_exception"), failure.exc_value, thread)
        show(failure)

    setattr(owner, name, on_thread_exception)


def _report_exception(path: str, error: BaseException, thread: "str | None") -> None:
    """Writes the exception over the file's blanks, since the disk may be full."""
    frames, link = [], error.__traceback__
    while link:
        code = link.tb_frame.f_code
        frames.append((code.co_filename, link.tb_lineno or 0, code.co_name))
        link = link.tb_next
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        frames.append((str(error.filename), error.lineno, "<module>"))
    del frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    try:
        message = str(error)
    except Exception:
        message = ""
    if len(message) > _MESSAGE_LENGTH:
        message = f"{message[: _MESSAGE_LENGTH // 2]} ... {message[-_MESSAGE_LENGTH // 2 :]}"
    try:
        with open(path, "r+b") as file:
            file.write(ascii((type(error).__name__, message, thread, frames)).encode() + b"\n")
    except OSError:
        pass


class _ImportWatcher:
    """An import hook that begins the recording once TensorFlow has been imported."""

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
            report_event(self._control, "missing")
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_record(module):  # type: ignore[no-untyped-def]
            del loader.exec_module
            report_event(self._control, "importing")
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
            __import__("_tfarchive._tfarchive_hooks", fromlist=["begin"]).begin(self._control)
        except Exception as error:
            report_event(self._control, "failed", f"{type(error).__name__}: {error}")
