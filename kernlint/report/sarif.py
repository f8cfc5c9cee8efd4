"""SARIF 2.1.0, for code scanning."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from kernlint._version import __version__
from kernlint.engine.registry import all_rules
from kernlint.engine.result import Report
from kernlint.model.run import UserLine
from kernlint.model.source import Location
from kernlint.project.review import Review
from kernlint.report.document import document_of
from kernlint.report.json_report import Json, json_text
from kernlint.report.records import Document, ReportedFinding
from kernlint.report.summary import advice, headline
from kernlint.rule import Rule
from kernlint.text import printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_MOST_RELATED = 100


def render_sarif(report: Report | Review) -> str:
    document, top = document_of(report), _top_folder()
    seen: Counter[str] = Counter()
    results = []
    for finding in document.findings:
        seen[finding.fingerprint] += 1  # two programs of one project can have the same fault
        result = _result(finding, document, top)
        numbered = f"{finding.fingerprint}:{seen[finding.fingerprint]}"
        # GitHub matches alerts by this key alone. Left to itself it hashes the line, which any rerun moves.
        prints = {"primaryLocationLineHash": numbered, "kernlint/v1": numbered.removesuffix(":1")}
        results.append(result | {"partialFingerprints": prints})
    notifications = [
        {
            "level": "error" if item.loss else "warning",
            "message": _text(f"skipped: {item.reason}"),
            "locations": [_location(item.location, top)],
        }
        for item in document.skipped
    ]
    if not document.complete:
        notifications.insert(0, {"level": "error", "message": _text(headline(document))})
    remarks = (*document.assumptions, *document.left_out)
    notifications += [{"level": "note", "message": _text(text)} for text in remarks]
    rules = [_rule(all_rules()[name]) for name in document.rules]
    run = {
        "tool": {"driver": {"name": "kernlint", "version": __version__, "rules": rules}},
        "invocations": [
            {"executionSuccessful": document.complete, "toolExecutionNotifications": notifications}
        ],
        "results": results,
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _top_folder() -> Path:
    """Code scanning resolves paths from the top of the repository."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if os.path.exists(folder / ".git")), here)


def _text(text: str) -> Json:
    """SARIF reads `[text](target)` as a link and `{0}` as a placeholder, even in plain text."""
    escapes = {"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}
    return {"text": printable(text).translate(str.maketrans(escapes))}


def _rule(rule: Rule) -> Json:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.summary},
        "help": {"text": rule.page, "markdown": rule.page},
        "properties": {"tags": ["performance"]},
    }


def _location(where: Location | UserLine, top: Path) -> Json:
    path = Path(os.path.relpath(where.path, top)).as_posix()
    artifact = {"uri": quote(path, errors="surrogateescape"), "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": max(where.line, 1)}}}


def _result(finding: ReportedFinding, document: Document, top: Path) -> Json:
    """The user's own line is the place, where a capture knows it: generated code is seldom committed."""
    primary, *others = dict.fromkeys(place.user_line or place.location for place in finding.occurrences)
    lines = [finding.message, *finding.details]
    for label, text, caveat in advice(finding, with_confidence=False):
        lines.append(f"{label}: {text}" + (f". {caveat}" if caveat else ""))
    named = {"function": finding.kernel, "variable": finding.buffer}
    logical = [{"name": name, "kind": kind} for kind, name in named.items() if name]
    result = {
        "ruleId": finding.rule,
        "ruleIndex": document.rules.index(finding.rule),
        "level": finding.severity,
        "message": _text("\n".join(lines)),
        "locations": [_location(primary, top) | {"logicalLocations": logical}],
        "relatedLocations": [
            {"id": number, "message": {"text": "also here"}, **_location(where, top)}
            for number, where in enumerate(others[:_MOST_RELATED], 1)
        ],
        "occurrenceCount": len(finding.occurrences),
        "properties": {
            "confidence": finding.confidence,
            "evidence": finding.evidence,
            "time_us": finding.cost.time_us,
            "memory_bytes": finding.cost.memory_bytes,
        },
    }
    if document.baseline:
        result["baselineState"] = "updated" if finding.is_worse else "new"
    return result
