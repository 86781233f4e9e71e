"""Assembles the commands into one program, and runs it."""

import contextvars
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from archive.cli import commands, failures, options, output
from archive.cli.commands import Section
from archive.cli.help import make_plain

AnyCommand = TyperCommand | TyperGroup

SHARED_OPTIONS = ("db", "require_db")


class Program(TyperGroup):
    """Lists its commands by section. The help is plain text: Rich would double its time."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands), default=0)
        for section, members in self.sections().items():
            room = formatter.width - width - 4
            with formatter.section(section):
                formatter.write_dl(
                    [(f"{c.name:{width}}", c.get_short_help_str(room)) for c in members]
                )

    def sections(self) -> dict[str, list[AnyCommand]]:
        found: dict[str, list[AnyCommand]] = {section.value: [] for section in Section}
        for command in children(self):
            if not command.hidden:
                found[str(command.rich_help_panel)].append(command)
        return {section: members for section, members in found.items() if members}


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


def build_program() -> Program:
    root = typer.Typer(
        name="tfarchive",
        cls=Program,
        callback=_root,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    program = typer.main.get_group(root)
    assert isinstance(program, Program)
    shared = [param for param in program.params if param.name in SHARED_OPTIONS]
    for param in shared:
        param.expose_value = False
    for command in _discover():
        program.add_command(command)
        for member in walk(command):
            for param in member.params:
                make_plain(param)
            member.params.extend(shared)
    return program


def _discover() -> Iterator[AnyCommand]:
    modules = [
        import_module(f"{commands.__name__}.{module.name}")
        for module in pkgutil.iter_modules(commands.__path__)
        if not module.name.startswith("_")
    ]
    for module in sorted(modules, key=lambda module: module.POSITION):
        holder = typer.Typer(rich_markup_mode=None)
        holder.add_typer(module.app)
        for command in children(typer.main.get_group(holder)):
            command.rich_help_panel = module.SECTION.value
            yield command


def children(group: TyperGroup) -> list[AnyCommand]:
    return [child for child in group.commands.values() if isinstance(child, AnyCommand)]


def walk(command: AnyCommand) -> Iterator[AnyCommand]:
    yield command
    if isinstance(command, TyperGroup):
        for child in children(command):
            yield from walk(child)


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
    program = build_program()
    with program.make_context("tfarchive", arguments) as context:
        program.invoke(context)
