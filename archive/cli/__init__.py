"""The tfarchive command: parse, call the library, render."""

import gc
import signal
import sys
from typing import NoReturn

# Python's default of 700 spends a quarter of the imports' time looking for cycles in vain.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
# Once it has freed this much at a time, glibc keeps memory for reuse, and spares a page fault for
# every 4 KB of every block that is read.
_MEMORY_KEPT_BYTES = 16 << 20


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    bytes(_MEMORY_KEPT_BYTES)
    try:
        from archive.cli.app import run
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    code = run(sys.argv[1:])
    gc.freeze()  # Spares the collections at exit.
    sys.exit(code)
