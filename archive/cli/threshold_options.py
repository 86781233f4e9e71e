"""The options that say what a change in time or memory must exceed to count."""

from typing import Annotated, Any

import typer

from archive.errors import UsageError
from archive.parsing import parse_share


def _fraction(text: str) -> float:
    try:
        return parse_share(text)
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None  # Typer adds the option's name.


def _share(name: str, help: str) -> Any:
    return typer.Option(name, metavar="SHARE", parser=_fraction, help=help)


MinChange = Annotated[
    float | None, _share("--min-change", "The least change in an op's time. Default: 17%.")
]
MinStepChange = Annotated[
    float | None, _share("--min-step-change", "The least change in the step time. Default: 10%.")
]
MinMemoryChange = Annotated[
    float | None, _share("--min-memory-change", "The least change in memory. Default: 10%.")
]
MinShare = Annotated[
    float | None,
    _share("--min-share", "The least part of the step that an op's change makes up. Default: 1%."),
]
MinSamples = Annotated[
    int | None,
    typer.Option(
        "--min-samples",
        metavar="N",
        min=1,
        help="The fewest steps a side, after warm-up, to judge a time by. Default: 4.",
    ),
]
