"""The defaults have their home in SQL, and what --help says of them is true."""

import re

import pytest

from tests.support.cli import tfarchive

OF_TIME = {"min-change", "min-step-change", "min-memory-change", "min-share", "min-samples"}


@pytest.mark.parametrize(
    ("command", "options"), [("compare", {*OF_TIME, "rtol", "atol"}), ("check", OF_TIME)]
)
def test_help_gives_the_defaults_that_sql_has(recorded, command, options):
    help = " ".join(tfarchive(command, "--help").stdout.replace("│", " ").split())
    for option in options:
        number, percent = re.search(rf"--{option} .*?Default: (\S+?)(%?)\.(?!\d)", help).groups()
        [(default,)] = recorded.sql("SELECT _default(%s)", [option.replace("-", "_")]).tuples
        assert float(number) / (100 if percent else 1) == pytest.approx(default, rel=1e-9, abs=0), (
            option
        )
