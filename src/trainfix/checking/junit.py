"""A verdict as JUnit XML, in which each rule is a test case."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from trainfix.checking import wording
from trainfix.checking.rules.rule import NOT_CHECKED
from trainfix.checking.verdict import Verdict

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def xml_of(verdict: Verdict, strict: bool) -> str:
    suite = ElementTree.Element("testsuite", name="trainfix check")

    def case(name: str) -> ElementTree.Element:
        return ElementTree.SubElement(suite, "testcase", classname="trainfix.check", name=name)

    job = case("job")
    if verdict.trouble:
        ElementTree.SubElement(job, "error", message=verdict.trouble)
    for rule in verdict.rules:
        element, findings = case(rule.name), list(rule.findings.values())
        failing = [finding for finding in findings if finding.fails(strict)]
        text = "\n".join(
            line for finding in findings for line in wording.lines_of_finding(finding, verdict)
        )
        if failing:
            first = {"message": failing[0].what, "type": str(failing[0].kind)}
            ElementTree.SubElement(element, "failure", first).text = text
        elif findings:
            ElementTree.SubElement(element, "system-out").text = text
        elif rule.state == NOT_CHECKED:
            ElementTree.SubElement(element, "skipped", message="; ".join(rule.unchecked))
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for name, tag in counted.items():
        suite.set(name, str(len(list(suite.iter(tag)))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    return _NOT_IN_XML.sub("?", ElementTree.tostring(root, encoding="unicode")) + "\n"
