"""`tfarchive record`."""

import resource
import signal
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated

import typer

from archive import parsing
from archive.cli import options, output
from archive.errors import ExitCode
from archive.record.settings import Settings

app = typer.Typer()


# From the command's first word on, options are the program's, with or without `--`.
@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="What to run, after `--`: python train.py ARGS."),
    ],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Name the run. Default: after the script."),
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Tag the run. May be repeated.")
    ] = None,
    mode: Annotated[
        str | None,
        typer.Option(
            "--mode",
            metavar="MODE",
            help="replay, the default, watches every step and observes a few. A debug mode"
            " (full_health, concise_health, curt_health, full_tensor, shape or no_tensor) traces"
            " every op of every step. profile takes timings.",
        ),
    ] = None,
    keep: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write TensorFlow's files here, and keep them."),
    ] = None,
    stop_on_fault: Annotated[
        bool, typer.Option("--stop-on-fault", help="End the job at a fault, and exit with 1.")
    ] = False,
    op_regex: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Trace only the op types that begin with a match."),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option("--dtype", metavar="DTYPE", help="Trace only this dtype. May be repeated."),
    ] = None,
    replay_memory: Annotated[
        str,
        typer.Option(metavar="SIZE", help="The most memory for replays. 0 only watches the steps."),
    ] = f"{Settings.replay_memory >> 30}GiB",
    profile_calls: Annotated[
        int, typer.Option(metavar="N", help="End a profile after N function calls.")
    ] = Settings.profile_calls,
    profile_seconds: Annotated[
        float, typer.Option(metavar="N", help="End a profile after N seconds of work.")
    ] = Settings.profile_seconds,
) -> None:
    """Run a TensorFlow program, and archive it as it goes.

    For example: tfarchive record -- python train.py --epochs 3. The program needs no change, and
    its interpreter needs no tfarchive. Its input, output, signals and exit code pass through, and
    this command writes to stderr alone. If the program succeeds but recording fails, as on a full
    disk, the exit code is 4.
    """
    from archive.analysis.faults.report import why_report
    from archive.record.report import describe_recording

    with options.open_archive() as archive:
        recorded = archive.record(
            command,
            name=name,
            tags=parsing.parse_tags(tag),
            mode=mode,
            keep=keep,
            stop_on_fault=stop_on_fault,
            op_regex=op_regex,
            dtypes=[each.strip() for given in dtype or () for each in given.split(",")],
            profile_calls=profile_calls,
            profile_seconds=profile_seconds,
            replay_memory=parsing.parse_size(replay_memory),
            notify=_tell,
        )
        has_fault = False
        for part in describe_recording(recorded, archive.database, archive.why):
            if isinstance(part, str):
                _tell(part)
            else:
                has_fault = part.verdict == "fault"
                with redirect_stdout(sys.stderr), suppress(OSError):  # Stdout is the program's.
                    output.print_lines(why_report(part))
    # A short job may end before it can be stopped, and the verdict should not hang on that.
    if recorded.was_stopped or (stop_on_fault and has_fault and recorded.returncode == 0):
        raise typer.Exit(ExitCode.FINDING)
    if recorded.returncode < 0:
        _die_of(-recorded.returncode)
    if recorded.recording_failure and recorded.returncode == 0:
        raise typer.Exit(ExitCode.UNAVAILABLE)
    raise typer.Exit(recorded.returncode)


def _tell(message: str) -> None:
    with suppress(OSError):  # A closed terminal is no reason to end the program.
        output.notice(f"tfarchive: {message}")


def _die_of(number: int) -> None:
    """Dies of the program's signal: a shell's loop ends on a death by Ctrl-C, not on code 130."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the program's.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise typer.Exit(128 + number)
