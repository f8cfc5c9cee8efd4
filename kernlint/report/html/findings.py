"""Findings as a page shows them: where each leads, and its remedies as code to copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from markdown_it import MarkdownIt
from markupsafe import Markup

from kernlint.engine.registry import all_rules
from kernlint.model.graph import Graph
from kernlint.probe.changes.change import Change
from kernlint.remedy.proposals.findings import for_findings
from kernlint.remedy.safety import with_safeguards
from kernlint.report.fix_text import render_fix
from kernlint.report.html.links import Place
from kernlint.report.records import ReportedFinding


class RemedyView(NamedTuple):
    summary: str
    caveat: str | None
    code: str | None  # None for advice in words alone
    is_setting: bool = True  # False for a change that only the program's author can make


class FindingView(NamedTuple):
    finding: ReportedFinding
    places: list[Place]
    remedies: list[RemedyView]


def remedy_views(finding: ReportedFinding, graphs: Sequence[Graph]) -> list[RemedyView]:
    """The rule's own remedies in its order, then those that only `kernlint fix` knows."""
    settings = {
        proposal.summary: RemedyView(proposal.summary, proposal.caveat, fix_code(proposal.change))
        for proposal in for_findings([finding.original], graphs)
    }
    own = [settings.pop(r.summary, RemedyView(r.summary, r.caveat, r.code, False)) for r in finding.remedies]
    return [*own, *settings.values()]


def fix_code(change: Change) -> str:
    return render_fix(with_safeguards(change, None), "options", None).rstrip("\n")


def rule_pages(findings: Sequence[ReportedFinding]) -> dict[str, Markup]:
    """By name. Whoever receives the report may have no kernlint to ask."""
    markdown = MarkdownIt("commonmark", {"html": False})
    markdown.enable("table").disable(["link", "image", "autolink"])
    pages = {}
    for name in dict.fromkeys(finding.rule for finding in findings):
        tokens = markdown.parse(all_rules()[name].page)
        for token in tokens:
            token.attrs.pop("style", None)  # a table's alignment, which the page's policy forbids
        pages[name] = Markup(markdown.renderer.render(tokens, markdown.options, {}))
    return pages
