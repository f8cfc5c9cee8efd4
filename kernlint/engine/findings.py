"""Runs rules, leaves out ignored places, folds repeats into one finding, grades it and ranks the result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped, ignoring
from kernlint.analysis.program import ProgramAnalysis
from kernlint.cache import digest
from kernlint.engine.grading import is_nil, matters
from kernlint.engine.overlaps import Overlaps, time_of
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


class Suppression(Protocol):
    @property
    def covers_the_finding(self) -> bool:
        """Whether matching the place that a finding names takes its other places too."""

    def matches(self, rule: str, place: Occurrence) -> bool: ...


class RuleResults(NamedTuple):
    findings: list[Finding]
    failures: list[Skipped]
    ignored: int  # findings of which no place is left


def run_rules(
    program: ProgramAnalysis,
    rules: Sequence[tuple[Rule, Options]],
    ignores: Sequence[Suppression] = (),
    ignored_rules: Sequence[tuple[Rule, Options]] = (),
) -> RuleResults:
    failures: list[Skipped] = []
    found = {rule.name: _check(rule, options, program, failures) for rule, options in rules}
    heard = [(rule, finding) for rule, _ in rules for finding in found[rule.name]]
    # What the user ignores must not come back under another rule's name, so it still displaces others.
    unheard = [
        (rule, finding)
        for rule, options in ignored_rules
        if not rule.last_resort and any(each.replaces or each.last_resort for each, _ in heard)
        for finding in _check(rule, options, program, [])
    ]
    overlaps = Overlaps(heard + unheard, program)
    folded, ignored, must_warn = [], 0, set[tuple[str, str]]()
    for rule, options in sorted(rules, key=lambda each: not each[0].last_resort):
        findings = found[rule.name]
        left_out = _ignored_places(ignores, rule.name, findings)
        causes = _by_cause(overlaps.standing(rule, findings))
        if any(left_out(at) for repeats in causes.values() for each in repeats for at in each.occurrences):
            with ignoring(left_out):
                findings = _without(_check(rule, options, program, failures), left_out)
            kept = _by_cause(overlaps.standing(rule, findings))
            ignored += max(len(causes) - len(kept), 0)
            causes = kept
        if rule.last_resort:
            must_warn |= _standing_for_a_warning(rule, findings, overlaps, program)
        for cause, repeats in causes.items():
            finding = _fold(rule, repeats, program)
            if (rule.name, cause) in must_warn and finding.severity == "note":
                finding = replace(finding, severity="warning")
            if finding.severity == "error" or not (rule.needs_material_cost and is_nil(finding.cost)):
                folded.append(finding)
    ranked = [_without_guessed_time(finding, program) for finding in _ranked(folded, program)]
    return RuleResults(ranked, failures, ignored)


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


def _standing_for_a_warning(
    rule: Rule, findings: list[Finding], overlaps: Overlaps, program: ProgramAnalysis
) -> set[tuple[str, str]]:
    """The findings that take the place of a warning, by rule and cause. None of them may stay a note."""
    explained = _by_cause(finding for finding in findings if overlaps.explaining(rule, finding))
    warnings = (repeats for repeats in explained.values() if _fold(rule, repeats, program).reaches("warning"))
    costliest = (
        max(overlaps.explaining(rule, each), key=time_of) for repeats in warnings for each in repeats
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
        share = MATERIAL_SHARE if finding.remedies and not finding.tentative else SHARE_WITHOUT_A_REMEDY
        if not matters({each.graph: each.cost for each in worst}, program, share):
            finding = replace(finding, severity="note")
    return replace(finding, fingerprint=digest(rule.name, finding.cause)[:16])


def _ranked(findings: list[Finding], program: ProgramAnalysis) -> list[Finding]:
    """By severity, then by the share of the whole program's time or memory that they cost."""
    if len(findings) < 2:
        return findings

    def rank(finding: Finding) -> tuple[int, float]:
        calls = program.step.calls(finding.graph)
        time = time_of(finding) * calls / (program.step.gpu_us or 1)
        memory = (finding.cost.memory_bytes or 0) / (program.step.peak_bytes or 1)
        return -SEVERITIES.index(finding.severity), -(time + memory)

    return sorted(findings, key=rank)


def _without_guessed_time(finding: Finding, program: ProgramAnalysis) -> Finding:
    """With no known card, estimated times serve to rank and are not shown."""
    if not finding.graph or program[finding.graph].rates.known or finding.cost.evidence == "measured":
        return finding
    return replace(finding, cost=replace(finding.cost, time_us=None))
