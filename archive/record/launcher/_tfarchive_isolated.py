"""Stands in for Python's own start-up under -E, -I or -S, which pass over sitecustomize.py.

Its arguments are `-c CODE`, `-m MODULE` or `-- SCRIPT`, and then the program's.
"""

# ruff: noqa: PTH100, PTH120, PTH123

import os
import sys


def main() -> None:
    here = os.path.dirname(__file__)
    adds_first_path = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if not adds_first_path:
        sys.path.insert(0, here)
    sys.path[0] = here
    __import__("_tfarchive_startup").install()

    import pkgutil
    import runpy

    kind, target, *arguments = sys.argv[1:]
    program = sys.modules["__main__"] = type(sys)("__main__")
    sys.argv[:] = [target if kind == "--" else kind, *arguments]
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    if kind == "--" and pkgutil.get_importer(target):  # A folder or a zip file.
        sys.path.insert(0, os.path.abspath(target))
        run_module("__main__", alter_argv=False)
        return
    if adds_first_path:
        first = {"-c": "", "-m": os.path.abspath(os.curdir)}
        sys.path.insert(0, first.get(kind, os.path.dirname(os.path.realpath(target))))
    if kind == "-m":
        run_module(target)
    elif kind == "-c":
        exec(compile(target, "<string>", "exec"), vars(program))
    else:
        program.__file__ = target if sys.version_info[:2] == (3, 8) else os.path.abspath(target)
        with open(target, "rb") as script:
            source = script.read()
        exec(compile(source, program.__file__, "exec"), vars(program))


def hide_own_frames(error: BaseException) -> None:
    """Has Python report the error, and choose the exit status, as if this file were not there."""
    frames, show = error.__traceback__, sys.excepthook
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    sys.excepthook = lambda kind, value, _: show(kind, value.with_traceback(frames), frames)


if __name__ == "__main__":
    try:
        main()
    except BaseException as error:
        hide_own_frames(error)
        raise
