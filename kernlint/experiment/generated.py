"""What a variant generated: its code, kernels and findings."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from kernlint.cache import digest
from kernlint.engine.pipeline import analyze
from kernlint.engine.result import Report
from kernlint.errors import KernlintError
from kernlint.inputs.read import read_inputs
from kernlint.model.device import Card
from kernlint.model.finding import Finding
from kernlint.model.graph import Graph
from kernlint.model.run import RewriteSite
from kernlint.model.source import SourceModule
from kernlint.model.verification import FindingRow
from kernlint.probe.changes.launch_config import kernel_key

_one_analysis_at_a_time = threading.Lock()


class Generated:
    """A capture folder, read on demand. Given a Python, its suspect kernels are compiled.

    Graphs that no steady step runs are left out: those for a first batch, and those of the variant that
    was still in force in the step at which this one took over.
    """

    def __init__(
        self, folder: Path, python: str | None = None, trace: Path | None = None, cards: Sequence[Card] = ()
    ) -> None:
        self.folder, self._python, self._trace, self._cards = folder, python, trace, cards
        self._report: Report | None = None
        self.problem: str | None = None  # why it has no report

    @cached_property
    def _modules(self) -> Sequence[SourceModule]:
        try:
            return read_inputs([str(self.folder)]).modules
        except KernlintError:
            return ()

    @property
    def rewrite_sites(self) -> list[RewriteSite]:
        return [site for module in self._modules if module.run for site in module.run.rewrite_sites]

    @cached_property
    def code(self) -> frozenset[str]:
        """A digest for each module that a steady step runs."""
        steady = (module.text for module in self._modules if _is_steady(module))
        return frozenset(digest(re.sub(r"(?m)^[ \t]*#(?:[ \t].*)?\n|/variants/\w+/", "", t)) for t in steady)

    @property
    def report(self) -> Report | None:
        with _one_analysis_at_a_time:
            if self._report is None and self.problem is None and self.code:
                try:
                    self._report = _without_idle_findings(self._analyze())
                except KernlintError as error:
                    self.problem = str(error)
        return self._report

    def _analyze(self) -> Report:
        plainly = partial(analyze, self.folder, described_cards=self._cards)
        try:
            return plainly(compile=bool(self._python), python=self._python, profile=self._trace)
        except KernlintError:
            if not (self._python or self._trace):
                raise
            return plainly()  # the program's Python may work only inside its own script

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return tuple(filter(_is_steady, self.report.graphs)) if self.report else ()

    @cached_property
    def kernel_keys(self) -> frozenset[str | None]:
        """As a fix names kernels."""
        return frozenset(kernel_key(kernel.source) for graph in self.graphs for kernel in graph.kernels)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.report.findings if self.report else ()

    @property
    def wrong_results(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.data.get("wrong_result")]

    @property
    def offers_launch_configs(self) -> bool:
        """Whether compiling would tell more than the estimates do."""
        return any(remedy.config for finding in self.findings for remedy in finding.remedies)

    def lacking_in(self, other: Generated, by_code: bool) -> list[Finding]:
        """The findings that `other` really lacks: not those whose grade, place or graph is all that differs.

        `by_code`: nothing but the code differs, so a finding on kernels that both have cannot be gone.
        """
        spare = Counter(f.rule for f in self.findings) - Counter(f.rule for f in other.findings)
        kept = {finding.fingerprint for finding in other.findings}
        kernels, shared = self._kernels(), set(other._kernels().values()) if by_code else set()
        lacking = []
        for finding in self.findings:
            places = finding.occurrences
            is_untouched = all(kernels.get((place.graph, place.kernel)) in shared for place in places)
            if finding.fingerprint not in kept and spare[finding.rule] and not is_untouched:
                spare[finding.rule] -= 1
                lacking.append(finding)
        return lacking

    def _kernels(self) -> dict[tuple[str, str | None], object]:
        return {
            (graph.id, kernel.name): (kernel.digest, graph.run and graph.run.chosen.get(kernel.name))
            for graph in self.graphs
            for kernel in graph.kernels
        }


def _is_steady(code: Graph | SourceModule) -> bool:
    return code.run is None or code.run.calls_per_step != 0


def _without_idle_findings(report: Report) -> Report:
    idle = {graph.id for graph in report.graphs if not _is_steady(graph)}
    trimmed = (
        replace(finding, occurrences=tuple(place for place in finding.occurrences if place.graph not in idle))
        for finding in report.findings
    )
    return replace(report, findings=tuple(finding for finding in trimmed if finding.occurrences))


def finding_rows(findings: Sequence[Finding]) -> tuple[FindingRow, ...]:
    return tuple(FindingRow(f.rule, f.severity, f.message, f.fingerprint, f.kernel) for f in findings)
