"""A run's page as one file that needs no server, no script and no network."""

import base64
import hashlib
from datetime import UTC, datetime

from markupsafe import Markup

from archive import Archive
from archive.analysis.faults.queries import origin_output
from archive.analysis.runs.references import RunRef
from archive.api import client_of
from archive.web import overview
from archive.web.rendering import STATIC, environment


def render_report(archive: Archive, run: RunRef, baseline: RunRef | None = None) -> str:
    found = overview.gather(archive, run, baseline)
    run_id = found.run["run_id"]
    comparison = tensor = None
    if baseline is not None:
        comparison = overview.compare(archive, baseline, run_id, in_full=True)
    if found.diagnosis.faults and found.run["pruned_at"] is None:
        fault = found.diagnosis.faults[0]
        if (output := origin_output(client_of(archive), run_id, fault)) is not None:
            tensor = archive.neighbourhood(run_id, output_id=output, step=fault.step, seq=fault.seq)
    style = (STATIC / "page.css").read_text(encoding="utf-8")
    template = environment(is_live=False).get_template("report.html")
    return template.render(
        overview=found,
        tensor=tensor,
        excerpt=overview.excerpt(archive, tensor) if tensor else {},
        comparison=comparison,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        written_at=datetime.now(UTC),
    )
