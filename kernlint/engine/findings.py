"""Runs rules, leaves out ignored places, folds repeats into one finding, grades it and ranks the result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.ignoring import ignoring
from kernlint.analysis.patterns.grouping import grouped
from kernlint.analysis.program import ProgramAnalysis
from kernlint.cache import digest
from kernlint.engine.grading import is_nil, matters
from kernlint.model.finding import (
    MATERIAL_SHARE,
    SEVERITIES,
    SHARE_WITHOUT_A_REMEDY,
    Cost,
    Finding,
    Occurrence,
)
from kernlint.model.source import Location, Skipped
from kernlint.remedy.safety import vetted
from kernlint.rule import Options, Rule

ANY_RULE = "*"  # in `yields_to`
# Other rules explain a kernel's waste where they account for this much of it. They price a fault against
# a healthy kernel, which is still above its floor, so they never account for all.
_EXPLAINED_SHARE = 1 / 3


class Suppression(Protocol):
    @property
    def covers_the_finding(self) -> bool:
        """Whether matching the place that a finding names takes its other places too."""

    def matches(self, rule: str, place: Occurrence) -> bool: ...


class Verdict(NamedTuple):
    findings: list[Finding]
    failures: list[Skipped]
    ignored: int  # findings of which no place is left


def run_rules(
    program: ProgramAnalysis,
    rules: Sequence[tuple[Rule, Options]],
    ignores: Sequence[Suppression] = (),
    ignored_rules: Sequence[tuple[Rule, Options]] = (),
) -> Verdict:
    failures: list[Skipped] = []
    found = {rule.name: _check(rule, options, program, failures) for rule, options in rules}
    # What the user ignores must not come back under the name of a rule of last resort.
    is_needed = any(found[rule.name] for rule, _ in rules if ANY_RULE in rule.yields_to)
    unheard = {rule.name: _check(rule, options, program, []) for rule, options in ignored_rules if is_needed}
    folded, ignored, must_warn = [], 0, set[tuple[str, str]]()
    for rule, options in sorted(rules, key=lambda each: ANY_RULE not in each[0].yields_to):
        # What a more specific rule explains stays explained when that rule's finding is ignored.
        others = _Others(rule, found | unheard if ANY_RULE in rule.yields_to else found)
        findings = found[rule.name]
        left_out = _ignored_places(ignores, rule.name, findings)
        causes = _by_cause(each for each in findings if not others.explaining(each))
        if any(left_out(at) for repeats in causes.values() for each in repeats for at in each.occurrences):
            with ignoring(left_out):
                findings = _without(_check(rule, options, program, failures), left_out)
            kept = _by_cause(each for each in findings if not others.explaining(each))
            ignored += max(len(causes) - len(kept), 0)
            causes = kept
        if ANY_RULE in rule.yields_to:
            must_warn |= _standing_for_a_warning(rule, findings, others, program)
        for cause, repeats in causes.items():
            finding = _fold(rule, repeats, program)
            if (rule.name, cause) in must_warn and finding.severity == "note":
                finding = replace(finding, severity="warning")
            if finding.severity == "error" or not (rule.needs_material_cost and is_nil(finding.cost)):
                folded.append(finding)
    ranked = [_without_guessed_time(finding, program) for finding in _ranked(folded, program)]
    return Verdict(ranked, failures, ignored)


def _check(rule: Rule, options: Options, program: ProgramAnalysis, failures: list[Skipped]) -> list[Finding]:
    found = []
    for subject in program.analyses if rule.scope == "graph" else (program,):
        try:
            found += list(rule.check(subject, options))
        except Exception as error:  # one rule's fault must not cost the others' findings
            analyses = (subject,) if isinstance(subject, GraphAnalysis) else program.analyses
            location = analyses[0].graph.location if analyses else Location("the input", 1)
            failures.append(Skipped(location, f"the rule {rule.name} failed here: {error!r}", "rule"))
    return found


def _ignored_places(
    ignores: Sequence[Suppression], rule: str, findings: list[Finding]
) -> Callable[[Occurrence], bool]:
    covered = {
        place
        for finding in findings
        if any(each.covers_the_finding and each.matches(rule, finding.occurrences[0]) for each in ignores)
        for place in finding.occurrences
    }
    return lambda place: place in covered or any(each.matches(rule, place) for each in ignores)


def _without(findings: list[Finding], left_out: Callable[[Occurrence], bool]) -> list[Finding]:
    kept = ((each, tuple(place for place in each.occurrences if not left_out(place))) for each in findings)
    return [replace(finding, occurrences=places) for finding, places in kept if places]


class _Others:
    """The findings of the rules that one rule yields to."""

    def __init__(self, rule: Rule, found: dict[str, list[Finding]]) -> None:
        self._named: dict[object, list[Finding]] = defaultdict(list)
        self._any: dict[object, list[Finding]] = defaultdict(list)
        for name, findings in found.items():
            if name != rule.name and (name in rule.yields_to or ANY_RULE in rule.yields_to):
                for finding in findings:
                    places = finding.occurrences
                    for key in {(p.graph, at) for p in places for at in (p.buffer, p.kernel, p.location)}:
                        (self._named if name in rule.yields_to else self._any)[key].append(finding)

    def explaining(self, finding: Finding) -> list[Finding]:
        key = (finding.graph, finding.buffer or finding.kernel or finding.location)
        timed = [other for other in self._any.get(key, ()) if other.cost.time_us]
        explained_us = sum(other.cost.time_us or 0 for other in timed)
        is_enough = explained_us >= _EXPLAINED_SHARE * (finding.cost.time_us or 0)
        return self._named.get(key) or (timed if is_enough else [])


def _standing_for_a_warning(
    rule: Rule, findings: list[Finding], others: _Others, program: ProgramAnalysis
) -> set[tuple[str, str]]:
    """The findings that take the place of a warning, by rule and cause. None of them may stay a note."""
    explained = _by_cause(finding for finding in findings if others.explaining(finding))
    warnings = (repeats for repeats in explained.values() if _fold(rule, repeats, program).reaches("warning"))
    costliest = (
        max(others.explaining(finding), key=lambda other: other.cost.time_us or 0)
        for repeats in warnings
        for finding in repeats
    )
    return {(finding.rule, finding.cause) for finding in costliest}


def _by_cause(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    return grouped(findings, lambda finding: finding.cause)


def _total(repeats: list[Finding]) -> Cost:
    """Times add up. Drops in one peak do not: each rule gives what all its repeats would save together."""
    times = [finding.cost.time_us for finding in repeats if finding.cost.time_us is not None]
    drops = [finding.cost.memory_bytes for finding in repeats if finding.cost.memory_bytes is not None]
    evidence = {finding.cost.evidence for finding in repeats}
    return Cost(
        round(sum(times), 1) if times else None,
        max(drops, default=None),
        evidence.pop() if len(evidence) == 1 else "estimated",
    )


def _fold(rule: Rule, repeats: list[Finding], program: ProgramAnalysis) -> Finding:
    by_graph = grouped(_ranked(repeats, program), lambda finding: finding.graph)
    worst = _ranked([replace(each[0], cost=_total(each)) for each in by_graph.values()], program)
    places = (place for each in worst for repeat in by_graph[each.graph] for place in repeat.occurrences)
    finding = vetted(replace(worst[0], occurrences=tuple(dict.fromkeys(places))), program)
    if finding.severity == "warning" and rule.needs_material_cost:
        share = MATERIAL_SHARE if finding.remedies else SHARE_WITHOUT_A_REMEDY
        if not matters({each.graph: each.cost for each in worst if each.graph}, program, share):
            finding = replace(finding, severity="note")
    return replace(finding, fingerprint=digest(rule.name, finding.cause)[:16])


def _ranked(findings: list[Finding], program: ProgramAnalysis) -> list[Finding]:
    """By severity, then by the share of the whole program's time or memory at stake."""
    if len(findings) < 2:
        return findings

    def rank(finding: Finding) -> tuple[int, float]:
        calls = program.weight(finding.graph) if finding.graph else 1
        time = (finding.cost.time_us or 0) * calls / (program.time_us or 1)
        memory = (finding.cost.memory_bytes or 0) / (program.peak_bytes or 1)
        return -SEVERITIES.index(finding.severity), -(time + memory)

    return sorted(findings, key=rank)


def _without_guessed_time(finding: Finding, program: ProgramAnalysis) -> Finding:
    """With no known card, estimated times serve to rank and are not shown."""
    if not finding.graph or program[finding.graph].rates.known or finding.cost.evidence == "measured":
        return finding
    return replace(finding, cost=replace(finding.cost, time_us=None))
