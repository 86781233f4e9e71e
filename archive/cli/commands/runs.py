"""Runs as a whole: `runs` and `show`."""

import shlex
from enum import StrEnum
from typing import Annotated

import typer

from archive import parsing, text
from archive.analysis.filters import describe_steps
from archive.cli import options, output
from archive.cli.commands import Section
from archive.cli.output import Column, Format
from archive.db.rows import Row, Rows
from archive.text import record_counts

app = typer.Typer()
SECTION = Section.READ
POSITION = 10

_MOST_LISTED = 8
_STATES = (("pinned", "is_pinned"), ("pruned", "pruned_at"))


class Health(StrEnum):
    FINITE = "finite"
    NONFINITE = "nonfinite"
    UNKNOWN = "unknown"
    FAULT = "fault"
    HARMLESS = "harmless"


@app.command()
def runs(
    prefix: Annotated[
        str, typer.Argument(metavar="PREFIX", help="Only runs whose names begin so.")
    ] = "",
    tag: options.TagFilterOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    health: Annotated[Health | None, typer.Option(help="Only runs of this health.")] = None,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """List runs, newest first.

    JSON and CSV have every column of the view run_summary.
    """
    with options.open_archive() as archive:
        rows = archive.runs(
            prefix,
            tags=parsing.parse_tags(tag),
            since=parsing.parse_moment(since),
            until=parsing.parse_moment(until, end_of_day=True),
            health=health.value if health else None,
            limit=options.row_limit(limit, format, table_default=50),
        )
        doubtful = [run["run_id"] for run in rows if run["health"] == Health.NONFINITE]
        verdicts = archive.fault_verdicts(doubtful) if doubtful and format is Format.TABLE else {}
    columns: list[Column | str] = [
        Column("id", "run_id"),
        "run",
        Column("started (UTC)", "started_at", lambda moment: text.moment(moment)[:16]),
        Column("health", lambda run: _health(run, verdicts.get(run["run_id"]))),
        Column("holds", _holdings),
        Column("size", lambda run: run.get("size_bytes"), text.size, optional=True, minor=True),
        Column("tags", render=text.tags, optional=True, minor=True),
    ]
    output.print_rows(rows, format, columns)


def _health(run: Row, verdict: str | None) -> str:
    """Most healthy runs hold a mask's infinities, and must not look like the broken ones."""
    judged = verdict if verdict in ("fault", "harmless") else None
    ended = run["outcome"] if run["outcome"] != "finished" else None
    return ", ".join(filter(None, [run["health"], judged, ended]))


def _holdings(run: Row) -> str:
    problems = [text.plural(run["problems"], "problem")] if run["problems"] else []
    states = [state for state, column in _STATES if run[column]]
    return ", ".join([record_counts.main_counts(run), *problems, *states])


@app.command()
def show(run: options.RunArgument, format: options.FormatOption = Format.TABLE) -> None:
    """Describe one run, and what its data cannot show."""
    with options.open_archive() as archive:
        found = archive.show(run)
        if format is not Format.TABLE:
            output.print_rows(Rows.of_one(found), format)
            return
        problems = archive.problems(found["run_id"], limit=_MOST_LISTED)
        typical = archive.typical_step(found["run_id"])
    output.print_report(
        [
            ("run", f"{found['run']} (id {found['run_id']})"),
            (found["outcome"], found["outcome_detail"]),
            ("health", _verdict(found)),
            *(("cannot show", _caveat(caveat)) for caveat in found["caveats"]),
            ("problems", _some([_problem(row) for row in problems], problems.hidden)),
            ("started", found["started_at"] and f"{text.moment(found['started_at'])} UTC"),
            ("tensorflow", found["tensorflow_version"]),
            ("tags", text.tags(found["tags"]) or None),
            ("tensors", _tensors(found)),
            ("profiles", _profiles(found, typical)),
            ("graphs", _some([_graph(graph) for graph in found["graphs"]])),
            ("devices", ", ".join(map(text.short_device, found["devices"])) or None),
            ("hosts", ", ".join(filter(None, found["hosts"])) or None),
            ("source", _some(found["user_files"])),
            ("records", record_counts.counts(found) or None),
            ("archived", f"{text.moment(found['archived_at'])} UTC from {found['location']}"),
            ("pinned", "pruning spares it" if found["is_pinned"] else None),
        ]
    )


def _verdict(run: Row) -> list[str]:
    checked = text.plural(run["checked_tensors"], "checked tensor")
    if run["health"] == Health.NONFINITE:
        steps = _steps(run["first_nonfinite_step"], run["last_nonfinite_step"])
        by_graph = _steps_by_graph(run)
        count = f"{run['nonfinite_tensors']:,} of {checked}"
        return [
            f"nonfinite: inf or NaN in {count}{'' if by_graph else steps}",
            *_some(by_graph),
            f"`tfarchive why {shlex.quote(run['run'])}` tells a fault from a harmless mask",
        ]
    if run["health"] == Health.FINITE:
        return [f"finite: no inf or NaN in {checked}"]
    if run["checked_tensors"]:
        return [f"unknown: no inf or NaN in {checked}, but one could have gone unrecorded"]
    return ["unknown: no tensor was checked for inf or NaN"]


def _steps_by_graph(run: Row) -> list[str]:
    """Step 0 of validation is not the start of training, so their steps make no one range."""
    if len({graph["first_trace"] for graph in run["graphs"] if graph["calls"]}) < 2:
        return []
    return [
        f"{describe_steps(each['first_step'], each['last_step'])} of {each['graph']}"
        for each in run["nonfinite_graphs"]
    ]


def _steps(first: int | None, last: int | None) -> str:
    return "" if first is None else f", {describe_steps(first, last)}"


def _caveat(caveat: dict[str, str]) -> list[str]:
    return [line for line in (caveat["detail"], caveat["remedy"]) if line]


def _problem(problem: Row) -> str:
    offset = problem["byte_offset"]
    where = text.code_place(problem["file"], None) + ("" if offset is None else f", byte {offset}")
    return f"{where}: {problem['detail']}"


def _tensors(run: Row) -> str | None:
    if not run["tensors"]:
        return None
    modes = " and ".join(run["modes"])
    return f"{run['tensors']:,} in {modes}{_steps(run['first_step'], run['last_step'])}"


def _profiles(run: Row, typical: Row) -> str | None:
    if not run["profiles"]:
        return None
    if not typical["profiles"]:
        return f"{run['profiles']:,}, without timings"
    figures = [str(run["profiles"])]
    if typical["first_step"] is not None:
        steps = describe_steps(typical["first_step"], typical["last_step"])
        figures.append(f"median step {text.duration(typical['step_us'])} in {steps}")
    if typical["peak_bytes"] is not None:
        figures.append(f"peak memory {text.size(typical['peak_bytes'])}")
    return ", ".join(figures)


def _graph(graph: dict[str, str | int]) -> str:
    calls = f", {text.plural(int(graph['calls']), 'call')}" if graph["calls"] else ""
    return f"{graph['graph']}: {text.plural(int(graph['ops']), 'op')}{calls}"


def _some(lines: list[str], hidden: int = 0) -> list[str]:
    rest = len(lines[_MOST_LISTED:]) + hidden
    return lines[:_MOST_LISTED] + ([f"and {rest:,} more"] if rest else [])
