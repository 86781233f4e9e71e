"""A comparison as one table, for `compare --format` and the API."""

from archive.analysis.compare.comparison import Comparison
from archive.db.rows import Rows


def to_rows(report: Comparison) -> Rows:
    """The rows of its only part or, where it has several, a row for each conclusion."""
    if len(report.conclusions) == 1:
        return _rows_of_part(report)
    names = (report.baseline.name, report.run.name)
    return Rows(
        ("baseline", "run", "part", "is_finding", "conclusion"),
        [(*names, str(each.part), each.is_finding, each.text) for each in report.conclusions],
    )


def _rows_of_part(report: Comparison) -> Rows:
    """The conclusion is a notice, since no rows can mean that nothing could be compared."""
    conclusion = report.conclusions[0].text
    if report.tensors:
        return report.tensors.rows.with_notices(*dict.fromkeys([conclusion, *report.tensors.notes]))
    if report.time:
        rows = report.time.ops
    elif report.ops:
        rows = report.ops.changes
    elif report.context is not None:
        rows = report.context
    else:
        rows = Rows(
            ("file", "baseline_file", "change", "diff"),
            [(d.file, d.baseline_file, d.change, "\n".join(d.lines)) for d in report.source or ()],
        )
    return rows.with_notices(conclusion)
