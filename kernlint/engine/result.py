"""The outcome of an analysis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.engine.comments import Comment
from kernlint.model.finding import Finding, Severity
from kernlint.model.graph import Graph
from kernlint.model.source import Skipped

# The rules that hold a step against a limit, and against an earlier step.
BUDGET_RULE = "over-budget"
REGRESSION_RULE = "step-regression"


@dataclass(frozen=True, slots=True)
class Report:
    program: ProgramAnalysis
    findings: tuple[Finding, ...]  # the costliest first
    skipped: tuple[Skipped, ...]
    assumptions: tuple[str, ...]  # what the figures rest on that the input does not state
    rules: tuple[str, ...]  # those that ran
    ignored: int = 0  # findings left out because all their places are ignored
    source_files: tuple[str, ...] = ()  # the user's, in which ignore comments were looked for
    used_comments: frozenset[Comment] = frozenset()
    # By name, where it is about several programs, as from `check`. Each has a step of its own.
    programs: Mapping[str, ProgramAnalysis] = field(default_factory=dict)
    name: str | None = None  # of its program, where the configuration lists only that one

    @property
    def losses(self) -> tuple[Skipped, ...]:
        """What keeps the run from being complete."""
        return tuple(item for item in self.skipped if item.loss)

    @property
    def complete(self) -> bool:
        """False where code was lost, a rule crashed or a capture broke off."""
        return not self.losses

    @property
    def is_unsound(self) -> bool:
        """Whether it is too incomplete for its findings to count, even as a first look."""
        has_kernels = any(graph.kernels for graph in self.graphs)
        return any(item.loss in ("lines", "rule", "program") or not has_kernels for item in self.losses)

    @property
    def analyses(self) -> tuple[GraphAnalysis, ...]:
        return self.program.analyses

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return tuple(analysis.graph for analysis in self.analyses)

    def fails(self, severity: Severity = "warning") -> bool:
        """Whether any finding is of this severity or higher."""
        return any(finding.reaches(severity) for finding in self.findings)
