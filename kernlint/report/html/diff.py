"""The page of `kernlint diff`."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

from kernlint.report.diff import facts
from kernlint.report.diff.records import Diff, KernelChange
from kernlint.report.html.findings import FindingView, remedy_views, rule_pages
from kernlint.report.html.kernels import source_data
from kernlint.report.html.links import Place, address, numbered
from kernlint.report.html.page import render_page
from kernlint.report.records import ReportedFinding


def render_diff(diff: Diff) -> str:
    # A kernel that is launched several times can be part of several changes.
    changes = dict(zip(numbered(map(_address, diff.kernels)), diff.kernels, strict=True))
    kernel_addresses = {
        (side, kernel.graph, kernel.name): f"{at}?{side}={position}"
        for at, change in reversed(changes.items())
        for side, kernels in change.sides.items()
        for position, kernel in enumerate(kernels, 1)
    }
    return render_page(
        "diff.html",
        scripts=("source", "compare"),
        data=({at: _change_data(change)} for at, change in changes.items()),
        subject=f"{PurePath(diff.old.name).name} \u2192 {PurePath(diff.new.name).name}",
        diff=diff,
        whole=diff.old.whole_step and diff.new.whole_step,
        facts=facts,
        findings=[_finding(finding, diff, kernel_addresses) for finding in diff.all_findings],
        rules=rule_pages(diff.all_findings),
        changes=changes,
    )


def _address(change: KernelChange) -> str:
    first = (change.old or change.new)[0]
    return address("change", change.change, first.graph, first.name)


def _finding(finding: ReportedFinding, diff: Diff, kernels: dict[tuple[str, str, str], str]) -> FindingView:
    side = "new" if finding.state in ("new", "worse") else "old"
    places = [
        Place(at, at.graph, kernel_address=kernels.get((side, at.graph, at.kernel or "")))
        for at in finding.occurrences
    ]
    return FindingView(finding, places, remedy_views(finding, diff.new.graphs) if side == "new" else [])


def _change_data(change: KernelChange) -> dict[str, Any]:
    """What static/compare.js draws."""
    data: dict[str, Any] = {
        "title": facts.change_title(change),
        "figures": ", ".join(facts.change_figures(change)).replace("->", "\u2192"),
        "remarks": [*facts.change_remarks(change)],
    }
    for side, kernels in change.sides.items():
        data[side] = [source_data(each.original) | {"label": facts.kernel_label(each)} for each in kernels]
    return data
