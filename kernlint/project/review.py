"""Leaves out of a report what the project has accepted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernlint.analysis.diff.findings import FindingRecord, compare_findings, record_of
from kernlint.engine.result import Report
from kernlint.project.baseline import Baseline
from kernlint.text import plural

BUDGET_RULE = "over-budget"


@dataclass(frozen=True, slots=True)
class Review:
    report: Report  # holds only the findings that count
    accepted: int | None = None  # None without a baseline
    gone: int = 0  # baseline entries that nothing matched
    worse: frozenset[str] = frozenset()  # the fingerprints of those that the baseline has as less bad

    @property
    def left_out(self) -> list[str]:
        """What a reader should know is not in the report, a sentence each."""
        sentences = []
        if self.accepted:
            sentences.append(f"not shown: {plural(self.accepted, 'finding')} in the baseline")
        if ignored := self.report.ignored:
            sentences.append(
                f"not shown: {plural(ignored, 'finding')} that the configuration or a comment ignores"
            )
        if self.gone:
            sentences.append(
                f"gone: {plural(self.gone, 'finding')} of the baseline; --write-baseline updates it"
            )
        return sentences


def records(report: Report) -> list[FindingRecord]:
    """What a baseline may accept. A budget is a limit, however long it has been exceeded."""
    graphs = {graph.id: graph for graph in report.graphs}
    return [record_of(f, graphs.get(f.graph)) for f in report.findings if f.rule != BUDGET_RULE]


def left_by(report: Report, accepted: Baseline) -> Baseline:
    """The entries that the findings of `report` do not use up."""
    unused = compare_findings(accepted.findings, records(report)).gone
    return accepted._replace(findings=[accepted.findings[index] for index in unused])


def against_baseline(review: Review, accepted: Baseline) -> Review:
    report, baseline = review.report, accepted.findings
    findings = [finding for finding in report.findings if finding.rule != BUDGET_RULE]
    changes = compare_findings(baseline, records(report))
    kept = [finding for finding in report.findings if finding.rule == BUDGET_RULE]
    for index, finding in enumerate(findings):
        if how := changes.worse.get(index):
            kept.append(replace(finding, details=(*finding.details, f"worse than in the baseline: {how}")))
        elif index in changes.new:
            kept.append(finding)
    caveats = [accepted.caveat] if accepted.caveat and changes.same else []
    return replace(
        review,
        report=replace(report, findings=tuple(kept), assumptions=(*caveats, *report.assumptions)),
        accepted=len(changes.same),
        gone=sum(baseline[index].rule in report.rules for index in changes.gone) if report.complete else 0,
        worse=frozenset(findings[index].fingerprint for index in changes.worse),
    )
