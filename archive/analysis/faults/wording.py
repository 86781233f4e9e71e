"""Lays out findings, for `why` and for the reports that lead with one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from archive import text
from archive.analysis.faults.finding import Finding, Kind
from archive.text.lines import Line, Part, Style, and_more, labelled

_LISTED = 4


@dataclass(frozen=True)
class SourceLine:
    """A line of the user's code. A part's target is one of these, or an Origin."""

    file: str
    line: int | None
    op_id: int | None = None


def finding_lines(
    finding: Finding,
    baseline: str | None = None,
    is_new_told: bool = False,
    op_id: int | None = None,
) -> Iterator[Line]:
    """What, when, where, why, and what to try. The op says which process's source is meant."""
    yield Line(_label(finding), [finding.summary])
    if moment := when(finding):
        yield Line("when", [f"{moment}, counting from 0"])
    if finding.losses:
        yield Line("loss", [finding.losses])
    if finding.evidence:
        yield Line("seen", [" ".join(finding.evidence)])
    if finding.file:
        place = text.code_place(finding.file, finding.line or None)
        link = Part(place, target=SourceLine(finding.file, finding.line, op_id))
        yield Line("code", [link, finding.code and Part(finding.code, Style.CODE)])
    if baseline and finding.is_new is not None and (finding.baseline_note or not is_new_told):
        verdict = (
            f"New: {baseline} does not have it."
            if finding.is_new
            else f"Not new: {baseline} has it too."
        )
        yield Line("baseline", [" ".join(filter(None, [verdict, finding.baseline_note]))])
    if finding.advice:
        yield Line("try", [Part(finding.advice, Style.PROSE)])


def listed(label: str, findings: Sequence[Finding], baseline: str | None) -> list[Line]:
    """A line for each of the first few."""
    hidden = and_more(len(findings) - _LISTED)
    shown = [[sentence(each), baseline and _novelty(each, baseline)] for each in findings[:_LISTED]]
    return labelled(label, [*shown, hidden and f"{hidden}; `why --findings` lists them all"])


def note_lines(notes: Sequence[Finding], baseline: str | None) -> list[Line]:
    """The frozen layers: each of a few, or else the ends of their list. New ones come first."""
    usual = [each for each in notes if not each.is_new]
    if len(usual) <= 2:
        return listed("note", notes, baseline)
    span = f"{len(usual):,} layers are not trained, from {usual[0].layer} to {usual[-1].layer}."
    new = listed("note", [each for each in notes if each.is_new], baseline)
    return [*new, Line("" if new else "note", [span])]


def sentence(finding: Finding, quote: Callable[[str], str] = str) -> str:
    """All of a finding that fits on a line. What comes from the user passes through `quote`."""
    has_place = finding.file and finding.kind is not Kind.CRASHED
    place = quote(text.code_place(finding.file, finding.line or None)) if has_place else None
    where = "; ".join(filter(None, [when(finding), place]))
    return quote(finding.summary) + (f" ({where})" if where else "")


def when(finding: Finding) -> str:
    """epoch 2, validation batch 3; or epoch 2, batch 3, step 13"""
    phase = {"validation": "validation ", "predict": "prediction "}.get(finding.phase or "", "")
    counts = {
        "epoch": finding.epoch,
        f"{phase}batch": finding.batch,
        f"{phase}step": None if phase and finding.batch is not None else finding.step,
    }
    return ", ".join(f"{name} {count}" for name, count in counts.items() if count is not None)


def _label(finding: Finding) -> str:
    return finding.kind if finding.kind is Kind.CRASHED else finding.severity


def _novelty(finding: Finding, baseline: str) -> str | None:
    return {True: f"not in {baseline}", False: f"{baseline} has it too", None: None}[finding.is_new]
