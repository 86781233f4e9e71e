"""The command reference, from the commands' own help."""

from collections.abc import Iterator
from typing import Any

from typer.core import TyperGroup

from archive.cli.app import SHARED_OPTIONS, AnyCommand, Program, children
from archive.cli.commands import SECTIONS
from scripts import markdown

_INTRODUCTION = """# Command reference

`python -m scripts.references` generates this page from the commands' help.
Other pages explain [run references](getting-data-in.md#names),
[output formats](formats.md#command-output) and [exit codes](ci.md#exit-codes)."""


def page(program: Program) -> str:
    context = program.make_context("tfarchive", [], resilient_parsing=True)
    blocks = [_INTRODUCTION]
    for section in SECTIONS:
        index = [
            (markdown.link(str(command.name)), markdown.first_sentence(command.help or ""))
            for command in program.commands_in(section)
        ]
        blocks.append(markdown.table([section, ""], index))
    blocks.append("Every command takes these, before or after its name:")
    blocks.append(_parameters([p for p in program.params if p.name in SHARED_OPTIONS], context))
    for section in SECTIONS:
        blocks.append(f"## {section}")
        for command in program.commands_in(section):
            blocks.extend(_entry(command, context))
    return markdown.document(blocks)


def _entry(command: AnyCommand, parent: Any) -> Iterator[str]:
    context = command.context_class(command, parent, command.name)
    yield f"### `{context.command_path.removeprefix('tfarchive ')}`"
    yield f"```\n{' '.join([context.command_path, *command.collect_usage_pieces(context)])}\n```"
    for paragraph in (command.help or "").split("\n\n"):
        is_verbatim = paragraph.startswith("\b\n")
        yield f"```\n{paragraph[2:]}\n```" if is_verbatim else markdown.prose(paragraph)
    yield _parameters([p for p in command.params if p.name not in SHARED_OPTIONS], context)
    if isinstance(command, TyperGroup):
        for child in children(command):
            yield from _entry(child, context)


def _parameters(parameters: list[Any], context: Any) -> str:
    records = filter(None, (parameter.get_help_record(context) for parameter in parameters))
    rows = [(f"`{usage}`", markdown.prose(meaning)) for usage, meaning in records]
    return markdown.table(["argument or option", "meaning"], rows) if rows else ""
