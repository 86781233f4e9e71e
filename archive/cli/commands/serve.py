"""The archive in a browser: `serve` and `report`."""

import contextlib
import signal
from typing import Annotated

import typer

from archive.cli import options, output
from archive.cli.commands import Section

app = typer.Typer()
SECTION = Section.SHARE
POSITION = 20


@app.command()
def serve(
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs a token."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 for any free one.")
    ] = 8000,
    token: Annotated[
        str | None,
        typer.Option(
            metavar="SECRET",
            envvar="TFARCHIVE_TOKEN",
            help="What visitors must give. Prefer TFARCHIVE_TOKEN: others can see a command line.",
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

    It only reads. Ctrl-C stops it.
    """
    from archive.web import server
    from archive.web.access import Access
    from archive.web.app import create_app

    access = Access(host, token, tuple(allow_host or ()))
    database = options.chosen_database()
    database.connect(read_only=True).close()
    web_app = create_app(database, access, query_seconds=query_timeout)
    with server.listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        output.notice(f"Serving {database.display} at {server.address(listener)}")
        server.make_server(web_app).run([listener])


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
