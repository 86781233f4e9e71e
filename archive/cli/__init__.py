"""The tfarchive command: it parses, calls `Archive`, and prints."""

import gc
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    try:
        from archive.cli.app import run
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    code = run(sys.argv[1:])
    gc.freeze()  # Spares the collections at exit: `runs` takes 0.77 s instead of 0.92.
    sys.exit(code)
