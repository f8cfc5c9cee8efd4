"""The JSON report."""

from __future__ import annotations

from kernlint.engine.result import Report
from kernlint.project.review import Review
from kernlint.report.document import document_of
from kernlint.report.json_fields import json_text


def render_json(report: Report | Review) -> str:
    return json_text(document_of(report))
