"""From findings to changes: the alternatives that they offer, and how two changes combine."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernlint.inductor import settings
from kernlint.inductor.features import READ_LIMIT, emulates_read_limit
from kernlint.model.change import Change, covers
from kernlint.model.finding import Finding, Refusal, Remedy
from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel
from kernlint.remedy.equivalents import equivalent_setting
from kernlint.remedy.fixes import for_release, pin

LAUNCH_CAVEAT = "It changes only the kernels named, and stops applying when their code or shapes change."


@dataclass(frozen=True, slots=True)
class Alternative:
    """One thing to try, and the findings that it should cure."""

    change: Change
    summary: str
    caveat: str | None
    findings: tuple[Finding, ...]
    at_stake: float = 0  # the share of the step's time or peak that it bears on, where `proposals` ranked it
    promise: float = 0  # the share that it is guessed to gain, likewise


def alternatives(findings: Sequence[Finding], graphs: Sequence[Graph]) -> tuple[Alternative, ...]:
    """Each distinct fix that is worth a measurement, every finding's first choice before any second.

    Launch configs touch only their own kernels, so those of one rank are tried together.
    """
    distinct: list[Alternative] = []
    for rank in itertools.zip_longest(*(offers_for(finding, graphs) for finding in findings)):
        offers = [offer for offer in rank if offer is not None]
        launches = [offer for offer in offers if offer.change.launch_configs]
        others = [offer for offer in offers if not offer.change.launch_configs]
        for offer in [*([_together(launches)] if launches else []), *others]:
            same = next((at for at, seen in enumerate(distinct) if seen.change == offer.change), None)
            if same is None:
                distinct.append(offer)
            else:
                distinct[same] = replace(distinct[same], findings=distinct[same].findings + offer.findings)
    return tuple(distinct)


def combine(first: Change, second: Change) -> Change | None:
    """Both as one fix, or None if they contradict each other. Of two limits, the stronger serves both."""
    if _turns_off_what_is_tuned(first, second) or _turns_off_what_is_tuned(second, first):
        return None
    if any(first.launch_configs.get(key, config) != config for key, config in second.launch_configs.items()):
        return None
    levers = itertools.product((*first.aten, *second.aten), (*first.store, *second.store))
    if any(covers(left, stored) or covers(stored, left) for left, stored in levers):
        return None
    options = dict(first.options)
    for name, value in second.options.items():
        options[name] = _stronger(name, options.get(name, value), value)
        if options[name] is NotImplemented:
            return None
    limits = [limit for limit in (first.max_reads, second.max_reads) if limit is not None]
    return replace(first | second, options=options, max_reads=min(limits, default=None))


def flagged_kernels(finding: Finding, graphs: Sequence[Graph]) -> Iterator[tuple[Graph, Kernel]]:
    by_id = {graph.id: graph for graph in graphs}
    for occurrence in finding.occurrences:
        if (graph := by_id.get(occurrence.graph)) and (kernel := graph.kernel(occurrence.kernel or "")):
            yield graph, kernel


def offers_for(finding: Finding, graphs: Sequence[Graph]) -> list[Alternative]:
    """The distinct changes among a finding's remedies, the most promising first."""
    # A finding about the whole step names no graph, and any one shows the release and the settings.
    graph = next((graph for graph in graphs if finding.graph in (graph.id, "")), None)
    if graph is None:
        return []
    flagged = list(flagged_kernels(finding, graphs))
    kernels, remedies = [kernel for _, kernel in flagged], list(finding.remedies)
    if remedies and remedies[0].config and (plain := equivalent_setting(remedies[0].config, flagged, graphs)):
        remedies.insert(0, plain)
    offers = [replace(alternative(remedy, graph, kernels), findings=(finding,)) for remedy in remedies]
    for emulated in _emulations(finding, graph):
        rivals = (at for at, offer in enumerate(offers) if combine(offer.change, emulated.change) is None)
        offers.insert(next(rivals, len(offers)), emulated)  # it is milder than turning the fusion off
    changes = [offer.change for offer in offers]
    return [offer for at, offer in enumerate(offers) if offer.change and offer.change not in changes[:at]]


def alternative(remedy: Remedy, graph: Graph, kernels: Sequence[Kernel] = ()) -> Alternative:
    """Its change is empty where there is nothing to set: a source remedy, or a setting in force or absent."""
    change, caveat = Change(), remedy.caveat
    if remedy.kind == "launch_config" and remedy.config is not None:
        for kernel in kernels:
            change = pin(kernel, remedy.config) | change
        caveat = caveat or LAUNCH_CAVEAT
    elif remedy.kind == "lowering" and remedy.lowering:
        change = Change(aten=remedy.lowering.aten, store=remedy.lowering.store)
    elif remedy.kind == "option" and (options := remedy.options):
        known = options.keys() & settings.SETTINGS.keys()
        is_new = any(settings.stated(name, graph) != value for name, value in options.items())
        is_vllms = not settings.DONE_BY_VLLM.isdisjoint(options) and settings.runs_in_vllm(graph)
        if is_new and not is_vllms and all(settings.available(name, graph.release) for name in known):
            change, caveat = Change(dict(options)), caveat or settings.affects(options)
    return Alternative(change, remedy.summary, caveat, ())


def _emulations(finding: Finding, graph: Graph) -> Iterator[Alternative]:
    """Remedies that the release has no setting for, and `kernlint.apply` provides."""
    for refusal in finding.not_remedies:
        if isinstance(refusal, Refusal) and refusal.remedy and refusal.remedy.options:
            change = for_release(Change(refusal.remedy.options), graph.release)
            if change.max_reads is not None and emulates_read_limit(graph.release):
                summary = f"limit a mix-order kernel to {change.max_reads} reads, as torch {READ_LIMIT} can"
                yield Alternative(change, summary, refusal.remedy.caveat, (finding,))


def _together(offers: list[Alternative]) -> Alternative:
    change = Change()
    for offer in offers:
        change = offer.change | change
    summary = offers[0].summary if len(offers) == 1 else "other launch configs for the flagged kernels"
    return Alternative(change, summary, offers[0].caveat, tuple(offer.findings[0] for offer in offers))


def _stronger(name: str, first: Any, second: Any) -> Any:
    if first == second:
        return first
    setting = settings.SETTINGS.get(name)
    if (
        setting is None
        or setting.stronger is None
        or not all(type(value) is int for value in (first, second))
    ):
        return NotImplemented
    usual = setting.unset_means or setting.default
    if usual is not None and (first - usual) * (second - usual) < 0:
        return NotImplemented  # one raises it and the other lowers it
    return max(first, second) if setting.stronger == "higher" else min(first, second)


def _turns_off_what_is_tuned(first: Change, second: Change) -> bool:
    tunes = (
        second.max_reads is not None
        or any(name.startswith(f"{settings.MIX_ORDER}_") for name in second.options)
        or second.options.get(settings.MIX_ORDER) is True
    )
    return first.options.get(settings.MIX_ORDER) is False and tunes
