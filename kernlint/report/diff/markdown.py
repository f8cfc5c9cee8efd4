"""A diff as Markdown, for a pull request."""

from __future__ import annotations

from dataclasses import replace

from kernlint.analysis.diff.records import Diff, KernelSummary
from kernlint.report.diff import facts
from kernlint.report.document import reported_finding
from kernlint.report.markdown import code, escape, finding_list, finding_sections, skipped_lines, table
from kernlint.report.style import join_sections
from kernlint.text import short_name


def render_diff_markdown(diff: Diff, everything: bool = False) -> str:
    most = None if everything else facts.MOST_SHOWN
    opening = [
        f"- {label.title()}: {code(side.name)} ({escape(facts.describe_side(side))})"
        for label, side in diff.sides.items()
    ]
    opening += [f"- {escape(caveat)}" for caveat in facts.caveats(diff)]
    if not diff.is_empty:
        opening += [f"- assumed: {escape(text)}" for text in diff.assumptions]
    if not everything and (hidden := facts.left_out(diff)):
        opening.append(f"- {hidden}")
    labelled = [
        (
            replace(finding, message=f"{finding.message} ({state})"),
            facts.is_spelt_out(state, finding, everything),
        )
        for state, finding in facts.labelled_findings(diff)
    ]
    rows = [
        (
            facts.change_title(c),
            _names(c.old),
            _names(c.new),
            "<br>".join(map(escape, (*facts.change_figures(c), *facts.change_remarks(c)))),
        )
        for c in diff.kernels[:most]
    ]
    calls = [
        f"- {code(change.target)}: {escape(facts.describe_call(change))}" for change in diff.calls[:most]
    ]
    graphs = [f"- {escape(facts.describe_graph(change))}" for change in diff.graphs[:most]]
    totals = table(("", "Old", "New", "Change"), facts.total_rows(diff.old.totals, diff.new.totals))
    return join_sections(
        [
            [f"## kernlint diff: {facts.headline(diff)}"],
            opening,
            *finding_sections([reported_finding(finding) for finding, in_full in labelled if in_full]),
            _titled("In brief", finding_list([finding for finding, in_full in labelled if not in_full])),
            _titled("Kernels", table(("Change", "Old", "New", "Figures"), rows) if rows else []),
            _titled("Library calls", calls),
            _titled("Graphs", graphs),
            _titled("Totals", [] if diff.is_empty else totals),
            skipped_lines(diff.skipped),
        ]
    )


def _titled(title: str, lines: list[str]) -> list[str]:
    return [f"### {title}", "", *lines] if lines else []


def _names(kernels: tuple[KernelSummary, ...]) -> str:
    return "<br>".join(
        f"{code(short_name(kernel.name))} ({escape(facts.kernel_label(kernel))})" for kernel in kernels
    )
