"""One report from those of several programs, each analyzed on its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.step.step import Step
from kernlint.engine.comments import unused_notice
from kernlint.engine.result import Report
from kernlint.model.finding import SEVERITIES, Finding


class _SideBySide(ProgramAnalysis):
    """Programs that share no training step, so that one's memory never counts against another's."""

    def __init__(self, programs: Sequence[ProgramAnalysis]) -> None:
        super().__init__((), {})
        self.analyses = tuple(analysis for program in programs for analysis in program.analyses)
        self.pairs = [pair for program in programs for pair in program.pairs]
        self.steps = [step for program in programs for step in program.steps]
        self.processes = tuple(process for program in programs for process in program.processes)
        self.step = Step([phase for program in programs for phase in program.step.phases], self.analyses)
        self._by_id = {analysis.graph.id: analysis for analysis in self.analyses}
        self._owners = {analysis.graph.id: program for program in programs for analysis in program.analyses}

    def step_of(self, graph_id: str | None) -> Step:
        return self._owners[graph_id].step_of(graph_id) if graph_id else self.step


def merge_reports(named: Mapping[str, Report]) -> Report:
    reports = list(named.values())
    if len(reports) == 1:
        return replace(reports[0], name=next(iter(named)))
    programs: list[ProgramAnalysis] = []
    findings: list[Finding] = []
    for report in reports:
        before = sum(len(program.analyses) for program in programs)
        ids = {graph.id: f"g{number}" for number, graph in enumerate(report.graphs, before + 1)}
        programs.append(
            ProgramAnalysis(
                [replace(graph, id=ids[graph.id]) for graph in report.graphs],
                {ids[analysis.graph.id]: analysis.card for analysis in report.analyses},
                resources={a.card.cc: a.resources for a in report.analyses if a.card},
                processes=report.program.processes,
                earlier_step=report.program.earlier_step,
            )
        )
        for finding in report.findings:
            places = tuple(replace(at, graph=ids[at.graph]) if at.graph else at for at in finding.occurrences)
            findings.append(replace(finding, occurrences=places))
    # A comment that one program does not need may serve another.
    used = {unused_notice(comment) for report in reports for comment in report.used_comments}
    skipped = dict.fromkeys(item for report in reports for item in report.skipped)
    return Report(
        program=_SideBySide(programs),
        findings=tuple(sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity))),
        skipped=tuple(item for item in skipped if item not in used),
        assumptions=tuple(dict.fromkeys(text for report in reports for text in report.assumptions)),
        rules=tuple(dict.fromkeys(rule for report in reports for rule in report.rules)),
        programs=dict(zip(named, programs, strict=True)),
        ignored=sum(report.ignored for report in reports),
    )
