"""The archive in a browser: `serve` and `report`."""

import contextlib
import os
import signal
import stat
from typing import Annotated

import typer

from archive.cli import options, output
from archive.errors import UsageError

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 for any free one.")
    ] = 8000,
    token: Annotated[
        str | None,
        typer.Option(
            metavar="SECRET",
            envvar="TFARCHIVE_TOKEN",
            help="What visitors must give; without it, one is made. Prefer TFARCHIVE_TOKEN: others"
            " can see a command line.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Answer to this name too, as behind a proxy. May be repeated."
        ),
    ] = None,
    query_timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=0.001, max=86_400, help="Stop a query after this."),
    ] = 15,
) -> None:
    """Show the archive in a browser, and as a JSON API.

    It only reads. Unless you choose a token, it prints a link that signs you in. Ctrl-C stops it.
    """
    from archive.web import server
    from archive.web.access import Access

    access = Access(host, token, tuple(allow_host or ()))
    database = options.chosen_database()
    # Pages never write, so stored runs are brought up to date here, by connecting.
    with options.open_archive() as archive:
        archive.sql("SELECT 1")
    web_app = server.create_app(database, access, query_seconds=query_timeout)
    with server.listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        link = server.address(listener)
        if access.is_token_made:
            _keep_log_private()
            link += f"?token={access.token}"
        output.notice(f"Serving {database.display} at {link}")
        server.make_server(web_app).run([listener])


def _keep_log_private() -> None:
    """Closes the file that stderr goes to, if any, to other accounts: it will hold the token."""
    mode = os.fstat(2).st_mode
    if stat.S_ISREG(mode) and mode & (stat.S_IRGRP | stat.S_IROTH):
        try:
            os.fchmod(2, mode & stat.S_IRWXU)
        except OSError:
            raise UsageError(
                "Others can read this log, so a link that signs in cannot go here: set"
                " TFARCHIVE_TOKEN, for instance to the output of `openssl rand -hex 24`."
            ) from None
        output.notice("This log holds the token, so it is now readable by its owner alone.")


@app.command()
def report(
    run: options.RunArgument,
    destination: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The HTML file; - for stdout.")
    ],
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="Also compare the run with this one.")
    ] = None,
) -> None:
    """Write a run's page as one self-contained HTML file.

    It holds lines of the run's source code.
    """
    from archive.web.report import render_report

    with options.open_archive() as archive:
        html = render_report(archive, run, baseline)
    output.write_document(html, destination)
