"""What findings propose: their remedies, as changes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernlint.inductor import settings
from kernlint.inductor.features import READ_LIMIT, emulates_read_limit
from kernlint.inductor.launch_configs import candidate_configs, describe
from kernlint.inductor.metadata import WORKSPACE, metadata, with_split_size
from kernlint.model.config import LaunchConfig
from kernlint.model.finding import Finding, Refusal, Remedy
from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel
from kernlint.probe.changes.change import Change
from kernlint.remedy.fixes import PIN_CAVEAT, config_table, for_release, joined, pin
from kernlint.remedy.proposals.proposal import Proposal

_SPLIT_SIZES = (128, 64, 32, 16)
_MOST_EXTRA_TRAFFIC = 0.05  # of the kernel's own, from the larger workspace


def for_findings(findings: Sequence[Finding], graphs: Sequence[Graph]) -> list[Proposal]:
    """Each distinct change, every finding's first choice before any second.

    Edits that touch only their own kernels, and have the same rank, are tried together.
    """
    distinct: dict[Change, Proposal] = {}
    for rank in itertools.zip_longest(*(for_finding(finding, graphs) for finding in findings)):
        local = [each for each in rank if each and each.change.kernels]
        others = [each for each in rank if each and not each.change.kernels]
        for proposal in [_together(local), *others] if local else others:
            seen = distinct.get(proposal.change, replace(proposal, findings=()))
            distinct[proposal.change] = replace(seen, findings=seen.findings + proposal.findings)
    return list(distinct.values())


def for_finding(finding: Finding, graphs: Sequence[Graph]) -> list[Proposal]:
    """The distinct changes among a finding's remedies, the most promising first."""
    # A finding about the whole step names no graph, and any one shows the release and the settings.
    graph = next((graph for graph in graphs if finding.graph in (graph.id, "")), None)
    if graph is None:
        return []
    flagged = list(flagged_kernels(finding, graphs))
    kernels, remedies = [kernel for _, kernel in flagged], list(finding.remedies)
    if remedies and remedies[0].config and (plain := _plain_setting(remedies[0].config, flagged, graphs)):
        remedies.insert(0, plain)
    own = [for_remedy(remedy, graph, kernels) for remedy in remedies]
    for emulated in _emulations(finding, graph):
        conflicting = (at for at, each in enumerate(own) if each.change.combine(emulated.change) is None)
        own.insert(next(conflicting, len(own)), emulated)  # it is milder than turning the fusion off
    distinct: dict[Change, Proposal] = {}
    for proposal in own:
        distinct.setdefault(proposal.change, replace(proposal, findings=(finding,)))
    return [proposal for change, proposal in distinct.items() if change]


def for_remedy(remedy: Remedy, graph: Graph, kernels: Sequence[Kernel] = ()) -> Proposal:
    """Its change is empty where there is nothing to set: a source remedy, or a setting in force or absent."""
    if config := remedy.config:
        change = joined(pin(kernel, config) for kernel in kernels)
        return Proposal(change, remedy.summary, remedy.caveat or PIN_CAVEAT)
    options = remedy.change.options
    if options and (settings.all_stated(options, graph) or not settings.can_set(options, graph)):
        return Proposal(Change(), remedy.summary)
    return Proposal(remedy.change, remedy.summary, remedy.caveat or settings.affects(options))


def flagged_kernels(finding: Finding, graphs: Sequence[Graph]) -> Iterator[tuple[Graph, Kernel]]:
    by_id = {graph.id: graph for graph in graphs}
    for occurrence in finding.occurrences:
        if (graph := by_id.get(occurrence.graph)) and (kernel := graph.kernel(occurrence.kernel or "")):
            yield graph, kernel


def _emulations(finding: Finding, graph: Graph) -> Iterator[Proposal]:
    """Remedies that the release has no setting for, and `kernlint.apply` provides."""
    for refusal in finding.not_remedies if emulates_read_limit(graph.release) else ():
        remedy = refusal.remedy if isinstance(refusal, Refusal) else None
        if remedy and (limit := remedy.change.options.get(settings.MAX_READS)) is not None:
            summary = f"limit a mix-order kernel to {limit} reads, as torch {READ_LIMIT} can"
            yield Proposal(for_release(remedy.change, graph.release), summary, remedy.caveat)


def _together(local: list[Proposal]) -> Proposal:
    change = joined(each.change for each in local)
    summary = local[0].summary if len(local) == 1 else "other launch configs for the flagged kernels"
    return Proposal(change, summary, local[0].caveat, tuple(each.findings[0] for each in local))


def _plain_setting(
    config: LaunchConfig, flagged: Sequence[tuple[Graph, Kernel]], graphs: Sequence[Graph]
) -> Remedy | None:
    """A split size under which Inductor chooses `config` by itself, so that the program needs no kernlint.

    None if any other kernel would feel it.
    """
    affected = {(g.id, kernel.name) for g in graphs for kernel in g.kernels if kernel.kind == "mix_order"}
    if not flagged or affected != {(graph.id, kernel.name) for graph, kernel in flagged}:
        return None
    for size in _SPLIT_SIZES:
        if all(_gives(config, size, *place) and _is_cheap(size, *place) for place in flagged):
            summary = f"a split size of {size} makes Inductor choose {describe(config)}"
            return Remedy("option", summary, Change({settings.SPLIT_SIZE: size}))
    return None


def _gives(config: LaunchConfig, size: int, graph: Graph, kernel: Kernel) -> bool:
    candidates = candidate_configs(with_split_size(kernel, size), graph.release)
    return [config_table(candidate) for candidate in candidates] == [config_table(config)]


def _is_cheap(size: int, graph: Graph, kernel: Kernel) -> bool:
    launch = next((launch for launch in graph.launches if launch.kernel == kernel.name), None)
    sizes = {name: tensor.bytes for name, tensor in launch.tensors.items()} if launch else {}
    workspace, split = sizes.get(WORKSPACE), metadata(kernel).split_size
    if workspace is None or split is None:
        return False
    written_and_read = 2 * workspace * (split / size - 1)
    return written_and_read <= _MOST_EXTRA_TRAFFIC * sum(filter(None, sizes.values()))
