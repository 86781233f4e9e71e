"""The options that say what a change must exceed to count."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from typing import Annotated, Any

import typer

from archive.analysis.compare.thresholds import Thresholds
from archive.errors import UsageError
from archive.parsing import parse_share


def _fraction(text: str) -> float:
    try:
        return parse_share(text)
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None  # Typer adds the option's name.


def _share(help: str) -> Any:
    return Annotated[float | None, typer.Option(metavar="SHARE", parser=_fraction, help=help)]


def _direction(way: str) -> Any:
    help = f"A metric that is better when {way}; * is any text. May be repeated."
    return Annotated[list[str] | None, typer.Option(metavar="METRIC", help=help)]


_SAMPLES_HELP = "The fewest steps a side, after warm-up, to judge a time by. Default: 4."
_OPTIONS = {
    "min_change": _share("The least change in an op's time. Default: 17%."),
    "min_step_change": _share("The least change in the step time. Default: 10%."),
    "min_memory_change": _share("The least change in memory. Default: 10%."),
    "min_share": _share("The least part of the step that an op's change makes up. Default: 1%."),
    "min_samples": Annotated[int | None, typer.Option(metavar="N", min=1, help=_SAMPLES_HELP)],
    "min_metric_change": _share(
        "The least change in a metric. Default: 5%. With too few runs to show its scatter, 40%."
    ),
    "lower_is_better": _direction("lower"),
    "higher_is_better": _direction("higher"),
}


def with_threshold_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these options in place of its parameter `thresholds`, which gathers them."""

    @wraps(command)
    def gather(**given: Any) -> None:
        thresholds = Thresholds(**{name: given.pop(name) for name in _OPTIONS})
        command(**given, thresholds=thresholds)

    parameters = list(signature(command).parameters.values())
    at = [each.name for each in parameters].index("thresholds")
    parameters[at : at + 1] = [
        parameters[at].replace(name=name, annotation=option, default=None)
        for name, option in _OPTIONS.items()
    ]
    gather.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return gather
