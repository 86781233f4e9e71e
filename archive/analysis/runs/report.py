"""The report of `tfarchive show`, and the phrases that `tfarchive runs` and the pages use."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any

from archive import text
from archive.analysis.filters import describe_steps
from archive.db.rows import Row, Rows
from archive.text import record_counts
from archive.text.figures import metric_step, step_noun
from archive.text.lines import Line, and_more, labelled

MOST_LISTED = 8
_MOST_TELLING_FIRST = ("graph_traces", "executions", "graph_ops", "stack_frames", "source_files")
_MAIN_SETTINGS = ("model", "layers", "optimizer", "learning_rate", "loss", "jit_compile")
_KERAS_COPY = re.compile(r"^evaluation_(.+)_vs_iterations$")
# By TensorBoard's plugin.
_SKIPPED_NOUNS = {
    "histograms": "histogram",
    "images": "image",
    "audio": "audio clip",
    "text": "text",
    "pr_curves": "precision-recall curve",
    "tensors": "other tensor",
}


class Health(StrEnum):
    """A value of run_summary.health, or one of the verdicts that tell nonfinite runs apart."""

    FINITE = "finite"
    NONFINITE = "nonfinite"
    UNKNOWN = "unknown"
    FAULT = "fault"
    HARMLESS = "harmless"


def show_report(
    run: Row, problems: Rows, typical_step: Row, series: Rows, params: Rows, checks: Rows
) -> list[Line]:
    """Words what `Archive.show` gives. A label with nothing to say is left out."""
    sections: list[tuple[str, Sequence[str | None]]] = [
        ("run", [f"{run['run']} (id {run['run_id']})"]),
        (run["outcome"], [run["outcome_detail"]]),
        ("health", [*_health(run), _loss_fault(run, series)]),
        *(("cannot show", [caveat["detail"], caveat["remedy"]]) for caveat in run["caveats"]),
        ("problems", _some([_problem(row) for row in problems], problems.hidden)),
        *(("checked", _check(each)) for each in checks if each["verdict"] == "fail"),
        ("started", [run["started_at"] and f"{text.moment(run['started_at'])} UTC"]),
        ("tensorflow", [run["tensorflow_version"]]),
        ("tags", [text.tags(run["tags"])]),
        ("metrics", _metrics(run, series)),
        ("parameters", _params(run, params)),
        ("skipped", [skipped(run)]),
        ("tensors", [_tensors(run)]),
        ("profiles", [_profiles(run, typical_step)]),
        ("graphs", _some([f"{graph['graph']}: {graph_counts(graph)}" for graph in run["graphs"]])),
        ("devices", [devices(run)]),
        ("hosts", [hosts(run)]),
        ("source", _some(run["user_files"])),
        ("records", [record_counts.counts(run)]),
        ("archived", [f"{text.moment(run['archived_at'])} UTC from {run['location']}"]),
        ("pinned", ["pruning spares it" if run["is_pinned"] else None]),
    ]
    return [line for label, items in sections for line in labelled(label, items)]


def brief_health(run: Row, verdict: str | None) -> str:
    """The health with the verdict of `why`, so that a run with a mask does not look broken."""
    judged = verdict if verdict in (Health.FAULT, Health.HARMLESS) else None
    ended = run["outcome"] if run["outcome"] != "finished" else None
    health = None if judged and run["health"] == Health.UNKNOWN else run["health"]
    return ", ".join(filter(None, [health, judged, ended]))


def contents(run: Row, *, with_problems: bool = True) -> str:
    """What a run holds, in a few words: `12 graph traces, 1 problem, pinned`."""
    of_dump = [kind for kind in _MOST_TELLING_FIRST if run[kind]][:1]
    held = [record_counts.counts(run, [*of_dump, "profiles", "scalars"]) or "no records"]
    if with_problems and run["problems"]:
        held.append(text.plural(run["problems"], "problem"))
    return ", ".join([*held, *retention(run)])


def retention(run: Row) -> list[str]:
    """Which of `pinned` and `pruned` the run is."""
    states = {"pinned": run["is_pinned"], "pruned": run["pruned_at"]}
    return [state for state, holds in states.items() if holds]


def tensor_modes(run: Row) -> str:
    return " and ".join(run["modes"])


def graph_counts(graph: Mapping[str, Any]) -> str:
    calls = f", {text.plural(graph['calls'], 'call')}" if graph["calls"] else ""
    return text.plural(graph["ops"], "op") + calls


def devices(run: Row) -> str:
    return ", ".join(map(text.short_device, run["devices"]))


def hosts(run: Row) -> str:
    return ", ".join(filter(None, run["hosts"]))


def skipped(run: Row) -> str:
    """The summaries that are not archived: `192 histograms, 3 images`."""
    return ", ".join(
        text.plural(count, _SKIPPED_NOUNS[kind])
        if kind in _SKIPPED_NOUNS
        else text.plural(count, f"{kind} summary", f"{kind} summaries")
        for kind, count in run["skipped"].items()
    )


def not_recorded(run: Row) -> Iterator[dict[str, str]]:
    """What the run's kind of recording never holds, in the form of its caveats."""
    if not run["node_stats"] and not run["profiles"]:
        yield {
            "detail": "The time and memory of ops: only a profile has them.",
            "remedy": "Take a profile with `tfarchive record --mode profile`.",
        }
    if run["tensors"] and "FULL_TENSOR" not in run["modes"]:
        yield {
            "detail": "The values of tensors.",
            "remedy": "Only the mode FULL_TENSOR records them.",
        }
    elif not run["tensors"] and (run["profiles"] or run["scalars"]):
        yield {
            "detail": "Inf and NaN in tensors: neither a profile nor a scalar shows them.",
            "remedy": "A dump does: `tfarchive record` writes one.",
        }


def _health(run: Row) -> list[str | None]:
    checked = text.plural(run["checked_tensors"], "checked tensor")
    if run["health"] == Health.NONFINITE:
        by_graph = _nonfinite_steps_by_graph(run)
        steps = "" if by_graph else _steps(run["first_nonfinite_step"], run["last_nonfinite_step"])
        return [
            f"nonfinite: inf or NaN in {run['nonfinite_tensors']:,} of {checked}{steps}",
            *_some(by_graph),
            f"`tfarchive why {shlex.quote(run['run'])}` tells a fault from a harmless mask",
        ]
    if run["health"] == Health.FINITE:
        return [f"finite: no inf or NaN in {checked}"]
    if run["checked_tensors"]:
        return [f"unknown: no inf or NaN in {checked}, but one could have gone unrecorded"]
    return ["unknown: no tensor was checked for inf or NaN"]


def _loss_fault(run: Row, series: Rows) -> str | None:
    if run["health"] != Health.NONFINITE and any(
        row["is_main_loss"] and row["nonfinite_points"] for row in series
    ):
        return f"fault: its loss held inf or NaN; see `tfarchive why {shlex.quote(run['run'])}`"
    return None


def _check(failed: Row) -> list[str | None]:
    again = ", as the run before it did" if failed["is_repeat"] else ""
    return [f"failed{again}: {failed['summary']}", *failed["detail"].splitlines()]


def _metrics(run: Row, series: Rows) -> list[str | None]:
    """The main loss, and then whatever went to NaN or infinity, come first."""
    ends = {(row["split"], row["name"]): repr(row["last_value"]) for row in series}

    def is_copy(row: Row) -> bool:
        """Keras logs each validation metric a second time, by iterations."""
        original = _KERAS_COPY.sub(r"epoch_\1", row["name"])
        is_same = ends.get((row["split"], original)) == repr(row["last_value"])
        return is_same and original != row["name"]

    distinct = [row for row in series if not is_copy(row)]
    distinct.sort(key=lambda row: (not row["is_main_loss"], not row["nonfinite_points"]))
    shown = distinct[:MOST_LISTED]
    hidden = and_more(len(distinct) - len(shown))
    return [
        *map(_series, shown),
        hidden and f"{hidden}: `tfarchive metrics {shlex.quote(run['run'])}`",
    ]


def _series(series: Row) -> str:
    first, last = (text.number(series[end]) for end in ("first_value", "last_value"))
    is_constant = series["min_value"] == series["max_value"] and not series["nonfinite_points"]
    values = last if is_constant or series["points"] == 1 else f"{first} > {last}"
    name, begins, ends = series["name"], series["first_step"], series["last_step"]
    steps = metric_step(name, ends) if begins == ends else f"{step_noun(name)}s {begins} to {ends}"
    said = f"{series['label']}: {values}, {steps}"
    if not series["nonfinite_points"]:
        return said
    value = text.number(series["first_nonfinite_value"])
    return f"{said}; first {value} at {metric_step(name, series['first_nonfinite_step'])}"


def _params(run: Row, params: Rows) -> list[str | None]:
    chosen = params.where(lambda each: each["source"] != "model" or each["name"] in _MAIN_SETTINGS)
    shown = [f"{each['name']}={each['value']}" for each in chosen[: 2 * MOST_LISTED]]
    hidden = and_more(len(params) - len(shown))
    return [", ".join(shown), hidden and f"{hidden}: `tfarchive params {shlex.quote(run['run'])}`"]


def _nonfinite_steps_by_graph(run: Row) -> list[str]:
    """A range for each function, if several were called: each counts its own steps from 0."""
    if len({graph["first_trace"] for graph in run["graphs"] if graph["calls"]}) < 2:
        return []
    return [
        f"{describe_steps(each['first_step'], each['last_step'])} of {each['graph']}"
        for each in run["nonfinite_graphs"]
    ]


def _problem(problem: Row) -> str:
    offset = problem["byte_offset"]
    where = text.code_place(problem["file"], None) + ("" if offset is None else f", byte {offset}")
    return f"{where}: {problem['detail']}"


def _tensors(run: Row) -> str | None:
    if not run["tensors"]:
        return None
    return f"{run['tensors']:,} in {tensor_modes(run)}{_steps(run['first_step'], run['last_step'])}"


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


def _steps(first: int | None, last: int | None) -> str:
    return "" if first is None else f", {describe_steps(first, last)}"


def _some(items: list[str], hidden: int = 0) -> list[str | None]:
    return [*items[:MOST_LISTED], and_more(len(items[MOST_LISTED:]) + hidden)]
