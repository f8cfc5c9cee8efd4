"""The JSON report."""

from __future__ import annotations

from kernlint.engine.result import Report
from kernlint.model.finding import Finding
from kernlint.project.review import Review
from kernlint.report.document import document_of, reported_finding
from kernlint.report.json_fields import json_text
from kernlint.report.records import ReportedFinding


def render_json(report: Report | Review) -> str:
    return json_text(document_of(report))


def finding_to_json(finding: Finding) -> ReportedFinding:
    """For `json_text`, where the finding is part of a diff."""
    return reported_finding(finding)
