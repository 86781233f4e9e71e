"""The tfarchive command: it parses, calls `Archive`, and prints."""

import gc
import signal
import sys
from typing import NoReturn

from archive.cli.notify_urls import hide_notify_urls

# With Python's default of 700, ingesting eager ops or a wide profile takes about 15% more CPU time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
# Once it has freed this much at a time, glibc keeps memory for reuse rather than fault it in again
# for each block that is read. Ingesting 100,000 timing rows takes 3.3 s instead of 3.8.
_MEMORY_KEPT_BYTES = 16 << 20


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    bytes(_MEMORY_KEPT_BYTES)
    try:
        hide_notify_urls()
        from archive.cli.app import run
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    code = run(sys.argv[1:])
    gc.freeze()  # Spares the collections at exit: `runs` takes 0.77 s instead of 0.92.
    sys.exit(code)
