"""The templates, set up once for the server and once, without links, for reports."""

from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from archive import text
from archive.analysis import filters
from archive.analysis.compare import report as compare_wording
from archive.analysis.compare import timing_report as timing_wording
from archive.analysis.history import report as trend_wording
from archive.analysis.profiles.memory_report import holder_name
from archive.analysis.profiles.report import remark_on_step, split_step
from archive.analysis.runs import report as run_wording
from archive.analysis.tensors import descriptions
from archive.text import figures
from archive.web import charts, curves, highlighting, links, phrases

STATIC = Path(__file__).with_name("static")
_LINKS = (
    *(links.url, links.run_key, links.run_url, links.source_url),
    *(links.tensor_url, links.output_url, links.record_url, links.origin_url),
)

# For the request at hand: which runs have an older analysis, if any has.
analysis_notice: ContextVar[str | None] = ContextVar("analysis_notice", default=None)


def page(template: str, code: int = 200, /, **context: Any) -> HTMLResponse:
    return HTMLResponse(environment(is_live=True).get_template(template).render(context), code)


@cache
def environment(*, is_live: bool) -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        cell=text.cell,
        change=figures.change,
        device=text.short_device,
        code_places=text.code_places,
        holder_name=holder_name,
        diff_lines=highlighting.diff_lines,
        duration=phrases.duration,
        health=descriptions.full_health,
        moment=text.moment,
        number=text.number,
        percent=text.percent,
        plural=text.plural,
        prose=phrases.prose,
        quantity=phrases.quantity,
        short_kernel=text.short_kernel,
        size=text.size,
        split_step=split_step,
        remark_on_step=remark_on_step,
        state=descriptions.state_of,
        tail=phrases.tail,
        tensor_name=descriptions.tensor_name,
        thousands=text.count,
    )
    templates.tests["plottable"] = charts.is_plottable
    templates.globals.update(
        is_live=is_live,
        analysis_notice=analysis_notice.get,
        SIGNS=phrases.SIGNS,
        MEANINGS=descriptions.MEANINGS,
        METRICS=figures.METRIC_LABELS,
        Scale=charts.Scale,
        axis=charts.axis,
        fitted_axis=charts.fitted_axis,
        usual_range=figures.usual_range,
        draw_curves=curves.draw,
        looks_of=curves.looks_of,
        metric_step=figures.metric_step,
        spaced=charts.spaced,
        code_place=text.code_place,
        describe_steps=filters.describe_steps,
        run_wording=run_wording,
        labels=phrases.labels,
        compare_wording=compare_wording,
        timing_wording=timing_wording,
        trend_wording=trend_wording,
    )
    for link in _LINKS:
        templates.globals[link.__name__] = link if is_live else lambda *_, **__: ""
    for name, macros in (("ui", "parts/common.html"), ("forms", "parts/forms.html")):
        templates.globals[name] = templates.get_template(macros).module
    return templates


def _visible(value: object) -> object:
    """Shows None as unknown, and spells out controls and direction overrides that disguise text."""
    if value is None:
        return text.UNKNOWN
    if isinstance(value, str) and not isinstance(value, Markup):
        return text.inert(value, keep="\t")
    return value
