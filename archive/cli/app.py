"""Assembles the commands into one program, and runs it."""

import contextvars
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from archive.cli import failures, options, output
from archive.cli.commands import SECTIONS

AnyCommand = TyperCommand | TyperGroup

SHARED_OPTIONS = ("db", "require_db")


class Program(TyperGroup):
    """Lists its commands by section, in plain text. Rich's panels take 0.5 s instead of 0.2 s."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for section in SECTIONS:
            with formatter.section(section):
                formatter.write_dl(
                    (f"{command.name:{width}}", command.get_short_help_str(formatter.width))
                    for command in self.commands_in(section)
                )

    def commands_in(self, section: str) -> list[AnyCommand]:
        return [command for command in children(self) if command.rich_help_panel == section]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.say(f"tfarchive {version('tfarchive')}")
        raise typer.Exit


def _root(
    db: options.Db = None,
    require_db: options.RequireDb = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """The lasting, queryable memory of TensorFlow runs.

    Begin with `tfarchive ingest DUMPDIR`. A RUN is a name, a unique prefix of one, an id, `latest`
    or `latest~N`.
    """


def build_program(only: str | None = None) -> Program:
    """Has all the commands, or `only` those of one module."""
    root = typer.Typer(
        name="tfarchive",
        cls=Program,
        callback=_root,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for section, modules in SECTIONS.items():
        for module in (each for each in modules if only in (None, each)):
            app = import_module(f"archive.cli.commands.{module}").app
            for command in app.registered_commands:
                command.rich_help_panel = section
            root.add_typer(app, rich_help_panel=section)
    program = typer.main.get_group(root)
    assert isinstance(program, Program)
    # Typer takes the program's own options only before the command's name.
    shared = [param for param in program.params if param.name in SHARED_OPTIONS]
    for command in descendants(program):
        command.params.extend(shared)
    return program


def children(group: TyperGroup) -> list[AnyCommand]:
    return [child for child in group.commands.values() if isinstance(child, AnyCommand)]


def descendants(group: TyperGroup) -> Iterator[AnyCommand]:
    for child in children(group):
        yield child
        if isinstance(child, TyperGroup):
            yield from descendants(child)


def run(arguments: Sequence[str]) -> int:
    """Runs one command line and gives its exit code."""
    output.prepare_streams()
    try:
        try:
            contextvars.copy_context().run(_invoke, list(arguments) or ["--help"])
        finally:
            sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        return failures.report(error)
    return 0


def _invoke(arguments: list[str]) -> None:
    # Most commands have a module of their name, and building the rest takes a tenth of a second.
    program = build_program(only=arguments[0])
    if arguments[0] not in program.commands:
        program = build_program()
    # Typer's own `main` would exit with 1, the code of a finding, on a closed pipe.
    with program.make_context("tfarchive", arguments) as context:
        program.invoke(context)
