"""The tfarchive command: parse, call the library, render."""

import sys
from typing import NoReturn


def main() -> NoReturn:
    from archive.cli.app import run

    sys.exit(run(sys.argv[1:]))
