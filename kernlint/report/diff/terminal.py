"""A diff as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kernlint.analysis.diff.records import Diff, KernelChange
from kernlint.model.finding import Finding
from kernlint.report.diff import facts
from kernlint.report.document import reported_finding
from kernlint.report.style import Style, join_sections
from kernlint.report.summary import describe_cost
from kernlint.report.terminal import finding_lines, finding_title, skipped_lines
from kernlint.text import short_name


def render_diff_text(diff: Diff, colour: bool = False, everything: bool = False) -> str:
    style, most = Style(colour), None if everything else facts.MOST_SHOWN
    opening = [style(facts.headline(diff), bold=True)]
    opening += [
        style(f"  {label}  {side.name} ({facts.describe_side(side)})") for label, side in diff.sides.items()
    ]
    opening += [style(f"  {caveat}") for caveat in facts.caveats(diff)]
    calls = [style(f"  {change.target}: {facts.describe_call(change)}") for change in diff.calls[:most]]
    graphs = [style(f"  {facts.describe_graph(change)}") for change in diff.graphs[:most]]
    totals = style.table(
        ("", "old", "new", "change"), facts.total_rows(diff.old.totals, diff.new.totals), left=[0]
    )
    closing = skipped_lines(diff.skipped, style)
    if not diff.is_empty:
        closing += [style(f"assumed: {text}", dim=True) for text in diff.assumptions]
    if not everything and (hidden := facts.left_out(diff)):
        closing.append(style(hidden, dim=True))
    labelled = facts.labelled_findings(diff)
    spelt_out = [pair for pair in labelled if facts.is_spelt_out(*pair, everything)]
    sections: list[Iterable[str]] = [
        opening,
        *(finding_lines(reported_finding(finding), style, state) for state, finding in spelt_out),
        [_brief(state, finding, style) for state, finding in labelled if (state, finding) not in spelt_out],
        *(_change(change, style) for change in diff.kernels[:most]),
        calls and [style("library calls", bold=True), *calls],
        graphs and [style("graphs", bold=True), *graphs],
        [] if diff.is_empty else totals,
        closing,
    ]
    return join_sections(sections)


def _brief(state: str, finding: Finding, style: Style) -> str:
    place = finding.occurrences[0]
    rest = f"{place.user_line or place.location}; cost: {describe_cost(finding)}"
    return f"{finding_title(finding, style, state)}\n      {style(rest, dim=True)}"


def _change(change: KernelChange, style: Style) -> Iterator[str]:
    title = style(facts.change_title(change), "red" if change.new_spill else None, bold=True)
    yield f"{title}: {style(', '.join(facts.change_figures(change)))}"
    for mark, colour, kernels in (("-", "red", change.old), ("+", "green", change.new)):
        for kernel in kernels:
            text = f"{short_name(kernel.name)}  line {kernel.location.line} ({facts.kernel_label(kernel)})"
            yield f"  {style(mark, colour)} {style(text)}"
    yield from (style(f"  {remark}", dim=True) for remark in facts.change_remarks(change))
