"""Help in the manner of manual pages, in place of Typer's `{RUN}`, `<list[str]>` and `[x>=0]`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from typer.core import TyperArgument, TyperOption

_CHOICES = re.compile(r"\w+(?:\|\w+)+")

Record = tuple[str, str]


def make_plain(parameter: Any) -> None:
    """Typer lets a program choose the class of a command, but not that of a parameter."""
    if isinstance(parameter, TyperArgument):
        name = f"{parameter.metavar}{'' if parameter.nargs == 1 else '...'}"
        usage, record = name if parameter.required else f"[{name}]", (name, parameter.help or "")
        vars(parameter).update(get_usage_pieces=lambda _: [usage], get_help_record=lambda _: record)
    else:
        parameter.get_help_record = partial(_of_option, parameter, parameter.get_help_record)


def _of_option(option: TyperOption, typers: Callable[[Any], Record], context: Any) -> Record:
    words, sentences = [", ".join(sorted(option.opts, key=len))], [option.help or ""]
    if not option.is_flag:
        words += [option.metavar] if option.metavar else _CHOICES.findall(typers(context)[0])
        if option.required:
            sentences.append("Required.")
        elif option.default is not None:
            sentences.append(f"Default: {option.default}.")
    return " ".join(words), " ".join(sentences)
