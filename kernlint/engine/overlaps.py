"""Chooses between the findings of different rules that explain the same work."""

from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

from kernlint.analysis.patterns.ops import only_copies
from kernlint.analysis.program import ProgramAnalysis
from kernlint.model.finding import Finding
from kernlint.rule import Replaced, Rule

_SMALLEST_FIRST = (None, *get_args(Replaced))
# Rules price a fault against a healthy kernel, which is still above its roofline time, so they never
# account for all of another finding's time.
_EXPLAINED_SHARE = 1 / 3


class Overlaps:
    """A finding gives way to those whose remedy replaces more at its place, if they account for its time."""

    def __init__(self, found: Iterable[tuple[Rule, Finding]], program: ProgramAnalysis) -> None:
        self._program = program
        self._at: dict[object, list[tuple[Rule, Finding]]] = defaultdict(list)
        # The largest go first, so that a finding which has given way displaces no other.
        for rule, finding in sorted(found, key=lambda each: _rank(*each), reverse=True):
            if not (rule.last_resort or _is_wrong_result(finding) or self.explaining(rule, finding)):
                places = finding.occurrences
                for key in {(p.graph, at) for p in places for at in (p.buffer, p.kernel, p.location)}:
                    self._at[key].append((rule, finding))

    def standing(self, rule: Rule, findings: list[Finding]) -> list[Finding]:
        return [finding for finding in findings if not self.explaining(rule, finding)]

    def explaining(self, rule: Rule, finding: Finding) -> list[Finding]:
        """The findings that this one gives way to."""
        key = (finding.graph, finding.buffer or finding.kernel or finding.location)
        there = () if _is_wrong_result(finding) else self._at.get(key, ())
        if named := [other for by, other in there if by.name in rule.yields_to]:
            return named
        others = [other for by, other in there if by is not rule and self._beats(by, other, rule, finding)]
        return others if sum(map(time_of, others)) >= _EXPLAINED_SHARE * time_of(finding) else []

    def _beats(self, by: Rule, other: Finding, rule: Rule, finding: Finding) -> bool:
        if rule.last_resort:
            return time_of(other) > 0
        # One kernel has many operations, and each may have a fault of its own.
        if not rule.replaces or by.replaces == "operation" or _rank(by, other) < _rank(rule, finding):
            return False
        if by.replaces == "buffer" and not finding.buffer:  # its writer stays, unless that only copies
            kernel = finding.kernel and self._program[finding.graph].graph.kernel(finding.kernel)
            return bool(kernel and only_copies(kernel))
        return True


def time_of(finding: Finding) -> float:
    return finding.cost.time_us or 0


def _rank(rule: Rule, finding: Finding) -> tuple[int, float, str]:
    return _SMALLEST_FIRST.index(rule.replaces), time_of(finding), rule.name


def _is_wrong_result(finding: Finding) -> bool:
    return bool(finding.data.get("wrong_result"))
