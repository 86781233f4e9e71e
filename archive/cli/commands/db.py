"""tfarchive db: the database that holds the archive."""

from dataclasses import asdict
from typing import Annotated

import typer

from archive import text
from archive.cli import options, output
from archive.cli.output import Format
from archive.db.rows import Rows

app = typer.Typer(
    name="db", help="Inspect, upgrade, share, shard or stop the database.", no_args_is_help=True
)

_UPGRADE_OUTCOMES = {"empty": "Created the schema in", "older": "Upgraded the schema in"}


@app.command()
def status(format: options.FormatOption = Format.TABLE) -> None:
    """Show the state of the server and the schema."""
    with options.open_archive() as archive:
        found = archive.database_status()
    if format is Format.TABLE:
        output.print_lines(found.lines())
    else:
        output.print_rows(Rows.of_one(asdict(found)), format)


@app.command()
def url() -> None:
    """Print a URL for psql and other clients.

    It never holds a password. The private server is started, so that the URL works.
    """
    with options.open_archive() as archive:
        output.say(archive.database_url())


@app.command(context_settings={"ignore_unknown_options": True})
def shell(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="PSQL_ARGUMENTS", help="Put -- before them.")
    ] = None,
) -> None:
    """Open psql on the archive."""
    from archive.db.status import run_psql

    run_psql(options.chosen_database(), arguments or [])


@app.command()
def stop() -> None:
    """Stop the private server.

    The next command that needs it starts it again.
    """
    with options.open_archive() as archive:
        was_running = archive.stop_server()
    output.notice(
        "Stopped the private server." if was_running else "The private server is not running."
    )


@app.command()
def upgrade() -> None:
    """Bring the schema up to date, and then the analysis of the stored runs.

    The schema changes wholly or not at all. If the rest is interrupted, the next command goes on.
    It exits with 1 if a run could not be brought up to date.
    """
    with options.open_archive() as archive:
        outcome = _UPGRADE_OUTCOMES.get(archive.upgrade(), "Nothing to upgrade in")
        output.say(f"{outcome} {archive.database.display}.")


@app.command()
def distribute(
    shards: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many shards; by default the cluster's setting, 32."),
    ] = None,
) -> None:
    """Shard the large tables by run over a Citus cluster.

    The archive may be empty or full. Ingests, and queries of single tensors, executions and
    timings, wait until the rows have moved.
    """
    with options.open_archive() as archive:
        is_new = archive.distribute(shards)
        found = archive.database_status()
    shard_count = text.plural(found.shards or 0, "shard")
    worker_count = text.plural(len(found.workers or ()), "worker")
    state = "now" if is_new else "already"
    output.say(f"{found.database} is {state} distributed: {shard_count} on {worker_count}.")


@app.command()
def grant_read(
    role: Annotated[str, typer.Argument(metavar="ROLE", help="An existing PostgreSQL role.")],
) -> None:
    """Let a role read everything and change nothing.

    That includes the source code that dumps hold.
    """
    with options.open_archive() as archive:
        archive.grant_read(role)
    output.say(f"{role} can now read the whole archive, including the source code in its dumps.")
