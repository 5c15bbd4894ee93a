"""A gate result as JUnit XML, for a CI server."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from irspark.formatting import escape_control_characters
from irspark.nightly.store.repository import PASSING_STATUSES
from irspark.report.gate.text import format_verdict, get_baseline_role
from irspark.results.gate_records import BaselineRecord, CheckRecord
from irspark.results.manifest import Row

# Each count attribute of <testsuite>, with the XPath of the elements that it counts.
_COUNT_XPATHS = {"tests": "*", "failures": "*/failure", "skipped": "*/skipped", "errors": "*/error"}


class _TestCase(NamedTuple):
    class_name: str
    name: str
    passed: bool
    status: str  # The verdict or the check's status, which is the `type` of a failure.
    message: str


def render_junit(gate_result: Row) -> str:
    """Return a test suite with one test case for the verdict and one for each check.

    The verdict has a test case so that a date with no checks or no result cannot pass unnoticed.
    """
    test_cases = [
        _build_verdict_case(gate_result),
        *(
            _build_check_case(check, gate_result["baselines"])
            for check in gate_result.get("checks", [])
        ),
    ]
    # If the date passed, as it does once accepted, a failed check must not fail the CI build.
    failure_tag = "skipped" if gate_result["passed"] else "failure"
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name="irspark", timestamp=f"{gate_result['date']}T00:00:00"
    )
    for test_case in test_cases:
        element = ElementTree.SubElement(
            suite,
            "testcase",
            classname=escape_control_characters(test_case.class_name),
            name=escape_control_characters(test_case.name),
        )
        message = escape_control_characters(test_case.message)
        if not test_case.passed:
            ElementTree.SubElement(element, failure_tag, message=message, type=test_case.status)
        ElementTree.SubElement(element, "system-out").text = message
    for attribute, xpath in _COUNT_XPATHS.items():
        suite.set(attribute, str(len(suite.findall(xpath))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "us-ascii")
    return document.decode()


def _build_verdict_case(gate_result: Row) -> _TestCase:
    message = " ".join([f"{format_verdict(gate_result)}.", *gate_result.get("cause", [])])
    return _TestCase(
        class_name="irspark",
        name="verdict",
        passed=gate_result["passed"],
        status=gate_result["verdict"],
        message=message,
    )


def _build_check_case(check: CheckRecord, baselines: Sequence[BaselineRecord]) -> _TestCase:
    name_tokens = [check["measure"], check["average"], f"{check['check']} {check['limit']:g}"]
    if check["by"]:
        name_tokens.append(f"for {check['by']} = {check['slice']}")
    if role := get_baseline_role(check, baselines):
        name_tokens.append(f"against {role}")
    return _TestCase(
        class_name=f"irspark.{check['run']}",
        name=" ".join(filter(None, name_tokens)),
        passed=check["status"] in PASSING_STATUSES,
        status=check["status"],
        message=f"{check['status']}: {check['detail']}",
    )
