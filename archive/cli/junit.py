"""Lays out the gate's results as JUnit XML: a suite for each run, and a case for each part."""

import re
from collections.abc import Collection, Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from archive import text
from archive.analysis.check.report import Report
from archive.analysis.check.result import CheckResult, Outcome

# The characters that XML forbids and `inert` lets through.
_NONCHARACTERS = re.compile("[\ufffe\uffff]")


def junit(results: Iterable[CheckResult], known: Collection[str] = ()) -> str:
    """The failures of the `known` runs are no news, so they count as skipped."""
    root = Element("testsuites", name="tfarchive check")
    root.extend([_suite(result, result.run in known) for result in results])
    for element in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(count, str(len(element.findall(f".//{tag}"))))
        element.set("errors", "0")
    del root.attrib["skipped"]  # Jenkins's schema allows it on a suite alone.
    indent(root)
    document: bytes = tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode()


def _suite(result: CheckResult, is_known: bool) -> Element:
    report, name = Report(result), _safe(result.run)
    suite = Element("testsuite", name=name)
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="verdict", value=result.verdict.value)
    for section in report.sections():
        case = SubElement(suite, "testcase", classname=name, name=section.part)
        lines = [_safe(found.sentence) for found in section.findings]
        outcome = result.outcomes[section.part]
        if outcome == Outcome.FAIL and is_known:
            SubElement(case, "skipped", message=f"Fails as before. {lines[0]}")
        elif outcome == Outcome.FAIL:
            failure = SubElement(case, "failure", message=lines[0], type=section.part)
            failure.text = "\n".join([_safe(report.subject()), *lines])
        elif outcome == Outcome.NOT_JUDGED:
            SubElement(case, "skipped", message=lines[0])
        else:
            SubElement(case, "system-out").text = "\n".join(lines)
    return suite


def _safe(words: str) -> str:
    return _NONCHARACTERS.sub("\ufffd", text.inert(words))
