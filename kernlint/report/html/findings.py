"""Findings as a page shows them: where each leads, and its remedies as code to copy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markupsafe import Markup

from kernlint.engine.registry import all_rules
from kernlint.engine.result import Report
from kernlint.model.finding import Finding, Occurrence
from kernlint.model.graph import Graph
from kernlint.probe.changes.change import Change
from kernlint.remedy.proposals.findings import for_findings
from kernlint.remedy.recommend import recommend
from kernlint.remedy.safety import with_safeguards
from kernlint.report.fix_text import render_fix
from kernlint.report.html.links import GraphLinks, address, finding_address
from kernlint.report.summary import buffer_label, describe_cost, describe_total, graph_label


class Place(NamedTuple):
    occurrence: Occurrence
    graph: str
    line_address: str | None = None
    kernel_address: str | None = None
    buffer_address: str | None = None
    buffer_label: str | None = None
    loop_address: str | None = None  # where the kernel's name leads, if scripts run


class Offer(NamedTuple):
    summary: str
    caveat: str | None
    code: str | None  # None for advice in words alone
    is_setting: bool = True  # False for a change that only the program's author can make


class CombinedFix(NamedTuple):
    served: int
    saves: str | None
    code: str


class FindingView(NamedTuple):
    finding: Finding
    address: str
    rule_address: str | None
    cost: str
    places: list[Place]
    offers: list[Offer]


class RulePage(NamedTuple):
    name: str
    address: str
    body: Markup


class Flag(NamedTuple):
    """A finding, seen from a kernel or a buffer that it points at."""

    finding: Finding
    line: int

    @property
    def address(self) -> str:
        return finding_address(self.finding)

    def to_data(self) -> dict[str, Any]:
        finding = self.finding
        return {
            "address": self.address,
            "severity": finding.severity,
            "rule": finding.rule,
            "message": finding.message,
            "line": self.line,
        }


class Flags:
    """The findings on each kernel and buffer."""

    def __init__(self, findings: Sequence[Finding], links: Mapping[str, GraphLinks]) -> None:
        self._flags: dict[tuple[str, str | int], dict[str, Flag]] = defaultdict(dict)
        for finding in findings:
            for place in (place for place in finding.occurrences if place.graph):
                for subject in (place.kernel, *links[place.graph].buffers_of(place)):
                    if subject is not None:
                        flag = Flag(finding, links[place.graph].line_of(place))
                        self._flags[place.graph, subject].setdefault(finding.fingerprint, flag)

    def on(self, graph: str, subject: str | int) -> list[Flag]:
        """`subject` is a kernel's name or a buffer's id."""
        return list(self._flags.get((graph, subject), {}).values())


def finding_views(report: Report, links: Mapping[str, GraphLinks]) -> list[FindingView]:
    return [
        FindingView(
            finding,
            finding_address(finding),
            rule_address(finding),
            describe_cost(finding, report.program),
            [
                _place(place, links[place.graph]) if place.graph else Place(place, "")
                for place in finding.occurrences
            ],
            offers(finding, report.graphs),
        )
        for finding in report.findings
    ]


def rule_address(finding: Finding) -> str | None:
    return address("rule", finding.rule) if finding.rule in all_rules() else None


def fix_code(change: Change) -> str:
    return render_fix(with_safeguards(change, None), "options", None).rstrip("\n")


def combined_fix(report: Report) -> CombinedFix | None:
    """The one change that serves the warnings and errors. None unless it serves several."""
    recommended = recommend(
        [finding for finding in report.findings if finding.reaches("warning")], report.program
    )
    served = sum(choice.chosen is not None for choice in recommended.choices)
    return (
        CombinedFix(served, describe_total(recommended.total), fix_code(recommended.change))
        if served > 1
        else None
    )


def rule_pages(findings: Sequence[Finding]) -> list[RulePage]:
    """Whoever receives the report may have no kernlint to ask."""
    markdown = (
        MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])
    )
    pages = []
    for name in dict.fromkeys(finding.rule for finding in findings):
        if rule := all_rules().get(name):
            tokens = markdown.parse(rule.page)
            for token in tokens:
                token.attrs.pop("style", None)  # a table's alignment, which the page's policy forbids
            body = Markup(markdown.renderer.render(tokens, markdown.options, {}))
            pages.append(RulePage(name, address("rule", name), body))
    return pages


def _place(place: Occurrence, links: GraphLinks) -> Place:
    buffers = links.buffers_of(place)
    return Place(
        place,
        graph_label(links.graph),
        links.place(place),
        links.kernel(place.kernel) if place.kernel and links.graph.kernel(place.kernel) else None,
        links.buffer(buffers[0]) if buffers else None,
        buffer_label(links.analysis, links.graph.buffers[buffers[0]]) if buffers else None,
        links.place(place) if links.line_of(place) != place.location.line else None,
    )


def offers(finding: Finding, graphs: Sequence[Graph]) -> list[Offer]:
    """The rule's own remedies in its order, then those that only `kernlint fix` knows."""
    settings = {
        offer.summary: Offer(offer.summary, offer.caveat, fix_code(offer.change))
        for offer in for_findings([finding], graphs)
    }
    own = [settings.pop(r.summary, Offer(r.summary, r.caveat, r.code, False)) for r in finding.remedies]
    return [*own, *settings.values()]
