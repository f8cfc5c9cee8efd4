"""What a first look can do without, and a gate must not pass over."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kernlint.analysis.memory.pairs import missing_backward
from kernlint.engine.result import Report
from kernlint.model.kernel import GENERATED_KINDS
from kernlint.model.source import Location, Skipped
from kernlint.project.review import BUDGET_RULE


def for_a_gate(report: Report) -> Report:
    """The same report, but incomplete if a fault could hide in something that was not checked."""
    gaps = dict(_gaps(report))
    others = (item for item in report.skipped if item.loss or item.location not in gaps)
    return replace(report, skipped=(*others, *(Skipped(at, why, "unchecked") for at, why in gaps.items())))


def _gaps(report: Report) -> Iterator[tuple[Location, str]]:
    for analysis in report.analyses:
        graph = analysis.graph
        for kernel in graph.kernels:
            if kernel.opaque and kernel.kind in GENERATED_KINDS:
                yield kernel.location, f"kernel {kernel.name} was not checked in full: {kernel.opaque}"
    on_cuda = (
        a for a in report.analyses if a.graph.kernels and a.graph.device and a.graph.device.type == "cuda"
    )
    if untimed := next((analysis for analysis in on_cuda if not analysis.rates.known), None):
        advice = "name one like it with --gpu, or describe it in the configuration"
        yield untimed.graph.location, f"the card's speed is not known, so costs were not checked: {advice}"
    for forward in missing_backward(report.program.pairs):
        # A capture has each graph that ran, and a source file has only one.
        if not forward.run and ".py" not in forward.location.path.rpartition("/")[2]:
            yield forward.location, "the backward graph of this forward graph is missing, and was not checked"
    for finding in report.findings:
        if finding.rule == BUDGET_RULE and not finding.reaches("warning"):
            yield finding.location, finding.message
