"""The options that say what a change in time or memory must exceed to count."""

from typing import Annotated, Any

import typer


def _fraction(text: str) -> float:
    """A bare 20 could mean 20% or twenty times, and the wrong guess would switch a gate off."""
    number, is_percent = text.strip().removesuffix("%"), text.strip().endswith("%")
    try:
        value = float(number)
    except ValueError:
        value = -1
    if not 0 <= value < (1e9 if is_percent else 1):
        raise typer.BadParameter(f"{text!r} is not a share such as 20%, 150% or 0.2.")
    return value / 100 if is_percent else value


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
