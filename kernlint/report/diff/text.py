"""A diff for a terminal, and as Markdown for a pull request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kernlint.report import markdown, terminal
from kernlint.report.diff import facts
from kernlint.report.diff.records import Diff, KernelChange, KernelSummary
from kernlint.report.markdown import code, escape, titled
from kernlint.report.records import ReportedFinding
from kernlint.report.style import Style, join_sections
from kernlint.text import plural, short_name

_MOST_SHOWN = 20
_MOST_PARTS = 8


class _Shown:
    """What both formats list. Without `everything`, notes get one line and long lists are cut short."""

    def __init__(self, diff: Diff, everything: bool) -> None:
        most = None if everything else _MOST_SHOWN
        self.in_full = [each for each in diff.all_findings if facts.is_spelt_out(each, everything)]
        self.in_brief = [each for each in diff.all_findings if not facts.is_spelt_out(each, everything)]
        self.step_tables = [*facts.step_tables(diff, most and _MOST_PARTS)]
        self.kernels = diff.kernels[:most]
        self.calls = [(change.target, facts.describe_call(change)) for change in diff.calls[:most]]
        self.graphs = [*map(facts.describe_graph, diff.graphs[:most])]
        self.totals = [] if diff.is_empty else facts.total_rows(diff.old.totals, diff.new.totals)
        self.remarks = [] if diff.is_empty else [f"assumed: {text}" for text in diff.assumptions]
        lists = {"kernel change": diff.kernels, "library call": diff.calls, "graph": diff.graphs}
        cut = {noun: len(each) - _MOST_SHOWN for noun, each in lists.items()}
        rest = [plural(count, f"more {noun}") for noun, count in cut.items() if count > 0]
        if rest and not everything:
            self.remarks.append(f"not shown: {', '.join(rest)}; add --all")


def render_diff_text(diff: Diff, colour: bool = False, everything: bool = False) -> str:
    style, shown = Style(colour), _Shown(diff, everything)
    sides = (f"{label}  {side.name} ({facts.describe_side(side)})" for label, side in diff.sides.items())
    return join_sections(
        [
            style.titled(facts.headline(diff), [*sides, *facts.caveats(diff)]),
            *(terminal.finding_lines(finding, style) for finding in shown.in_full),
            [_brief(finding, style) for finding in shown.in_brief],
            *map(style.draw, shown.step_tables),
            *(_change(change, style) for change in shown.kernels),
            style.titled("library calls", [f"{target}: {text}" for target, text in shown.calls]),
            style.titled("graphs", shown.graphs),
            style.table(("", "old", "new", "change"), shown.totals, left=[0]),
            terminal.skipped_lines(diff.skipped, style) + [style(text, dim=True) for text in shown.remarks],
        ]
    )


def _brief(finding: ReportedFinding, style: Style) -> str:
    rest = f"{finding.user_line or finding.location}; cost: {finding.cost_text}"
    return f"{terminal.finding_title(finding, style)}\n      {style(rest, dim=True)}"


def _change(change: KernelChange, style: Style) -> Iterator[str]:
    title = style(facts.change_title(change), "red" if change.new_spill else None, bold=True)
    yield f"{title}: {style(', '.join(facts.change_figures(change)))}"
    for mark, colour, kernels in (("-", "red", change.old), ("+", "green", change.new)):
        for kernel in kernels:
            text = f"{short_name(kernel.name)}  line {kernel.location.line} ({facts.kernel_label(kernel)})"
            yield f"  {style(mark, colour)} {style(text)}"
    yield from (style(f"  {remark}", dim=True) for remark in facts.change_remarks(change))


def render_diff_markdown(diff: Diff, everything: bool = False) -> str:
    shown = _Shown(diff, everything)
    rows = [*map(_row, shown.kernels)]
    sides = [
        f"- {label.title()}: {code(side.name)} ({escape(facts.describe_side(side))})"
        for label, side in diff.sides.items()
    ]
    return join_sections(
        [
            [f"## kernlint diff: {facts.headline(diff)}"],
            sides + markdown.bullets([*facts.caveats(diff), *shown.remarks]),
            *markdown.finding_sections(shown.in_full),
            titled("In brief", markdown.finding_list(shown.in_brief)),
            *markdown.drawn(shown.step_tables),
            titled("Kernels", markdown.table(("Change", "Old", "New", "Figures"), rows)),
            titled("Library calls", [f"- {code(target)}: {escape(text)}" for target, text in shown.calls]),
            titled("Graphs", markdown.bullets(shown.graphs)),
            titled("Totals", markdown.table(("", "Old", "New", "Change"), shown.totals)),
            markdown.skipped_lines(diff.skipped),
        ]
    )


def _row(change: KernelChange) -> tuple[str, ...]:
    figures = "<br>".join(map(escape, (*facts.change_figures(change), *facts.change_remarks(change))))
    return facts.change_title(change), _names(change.old), _names(change.new), figures


def _names(kernels: Sequence[KernelSummary]) -> str:
    labelled = (f"{code(short_name(each.name))} ({escape(facts.kernel_label(each))})" for each in kernels)
    return "<br>".join(labelled)
