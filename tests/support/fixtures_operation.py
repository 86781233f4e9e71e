"""Commands as processes of their own, for tests of signals and kills."""

import pytest

from tests.support.operation import Command


@pytest.fixture
def start(tmp_path_factory):
    """Call it with a command line. Whatever still runs when the test ends is killed."""
    started = []

    def start(*arguments):
        started.append(Command(arguments, tmp_path_factory.mktemp("command") / "log"))
        return started[-1]

    yield start
    for command in started:
        command.kill()
