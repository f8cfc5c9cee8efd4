"""Runs rules, folds repeats into one finding, grades it by its cost and ranks the result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.cache import digest
from kernlint.model.finding import SEVERITIES, Cost, Finding
from kernlint.model.source import Skipped
from kernlint.rule import Options, Rule

# A cost is material from this share of its graph's time or peak, unless it is tiny in itself.
MATERIAL_SHARE = 0.02
MATERIAL_TIME_US = 10
MATERIAL_BYTES = 32 << 20


def run_rules(
    program: ProgramAnalysis, rules: Sequence[tuple[Rule, Options]]
) -> tuple[list[Finding], list[Skipped]]:
    found: dict[str, list[Finding]] = defaultdict(list)
    skipped = []
    for rule, options in rules:
        for subject in program.analyses if rule.scope == "graph" else (program,):
            try:
                found[rule.name] += list(rule.check(subject, options))
            except Exception as error:  # one rule's fault must not cost the others' findings
                graph = subject.graph if isinstance(subject, GraphAnalysis) else program.analyses[0].graph
                skipped.append(Skipped(graph.location, f"the rule {rule.name} failed here: {error!r}"))
    folded = [
        _fold(rule, repeats, program) for rule, _ in rules for repeats in _by_cause(rule, found).values()
    ]
    return [_without_guessed_time(finding, program) for finding in _ranked(folded, program)], skipped


def _by_cause(rule: Rule, found: dict[str, list[Finding]]) -> dict[str, list[Finding]]:
    taken = {
        (place.graph, name)
        for other in rule.yields_to
        for finding in found.get(other, ())
        for place in finding.occurrences
        for name in (place.buffer, place.kernel, place.location)
    }
    causes: dict[str, list[Finding]] = defaultdict(list)
    for finding in found[rule.name]:
        if (finding.graph, finding.buffer or finding.kernel or finding.location) not in taken:
            causes[finding.cause].append(finding)
    return causes


def _shares(cost: Cost, analysis: GraphAnalysis) -> tuple[float, float]:
    peak = analysis.peak_bytes
    return (
        (cost.time_us or 0) / analysis.time_us if analysis.time_us else 0,
        (cost.memory_bytes or 0) / peak if peak else 0,
    )


def is_material(cost: Cost, analysis: GraphAnalysis) -> bool:
    time_share, memory_share = _shares(cost, analysis)
    return (time_share >= MATERIAL_SHARE and (cost.time_us or 0) >= MATERIAL_TIME_US) or (
        memory_share >= MATERIAL_SHARE and (cost.memory_bytes or 0) >= MATERIAL_BYTES
    )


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
    by_graph: dict[str, list[Finding]] = defaultdict(list)
    for finding in _ranked(repeats, program):
        by_graph[finding.graph].append(finding)
    graded = []
    for graph, findings in by_graph.items():
        worst = replace(findings[0], cost=_total(findings))
        if (
            worst.severity == "warning"
            and rule.needs_material_cost
            and not is_material(worst.cost, program[graph])
        ):
            worst = replace(worst, severity="note")
        graded.append(worst)
    graded = _ranked(graded, program)
    places = (place for worst in graded for finding in by_graph[worst.graph] for place in finding.occurrences)
    return replace(
        graded[0],
        occurrences=tuple(dict.fromkeys(places)),
        fingerprint=digest(rule.name, graded[0].cause)[:16],
    )


def _ranked(findings: list[Finding], program: ProgramAnalysis) -> list[Finding]:
    """By severity, then by the share of the whole program's time or memory at stake."""
    if len(findings) < 2:
        return findings

    def rank(finding: Finding) -> tuple[int, float]:
        time = (finding.cost.time_us or 0) * program.weight(finding.graph) / (program.time_us or 1)
        memory = (finding.cost.memory_bytes or 0) / (program.peak_bytes or 1)
        return -SEVERITIES.index(finding.severity), -(time + memory)

    return sorted(findings, key=rank)


def _without_guessed_time(finding: Finding, program: ProgramAnalysis) -> Finding:
    """With no known card, estimated times serve to rank and are not shown."""
    if program[finding.graph].rates.known or finding.cost.evidence == "measured":
        return finding
    return replace(finding, cost=replace(finding.cost, time_us=None))
