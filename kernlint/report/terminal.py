"""A report as text: where the time goes, then each finding's what, where, why, and what to do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kernlint.engine.result import Report
from kernlint.project.review import Review
from kernlint.report import summary
from kernlint.report.document import document_of
from kernlint.report.overview import overview_tables
from kernlint.report.records import Document, ReportedFinding, ReportedSkip
from kernlint.report.rewrites import rewrite_table
from kernlint.report.style import SEVERITY_COLOURS, Style, join_sections
from kernlint.report.whole_step import step_tables
from kernlint.text import first_few, plural

_MOST_REPEATS = 3
_MOST_SKIPPED = 10
_MOST_ON_TOP = 3  # of the gaps and of the assumptions; a longer list goes to the end


def render_text(report: Report | Review, colour: bool = False, notes: bool = False) -> str:
    """Notes are only counted, and long lists cut short, unless `notes` asks for them."""
    style, document = Style(colour), document_of(report)
    shown = [finding for finding in document.findings if notes or finding.severity != "note"]
    folded = [finding for finding in document.findings if not notes and finding.severity == "note"]
    gaps = [item for item in document.skipped if item.loss][:_MOST_ON_TOP]
    is_brief = len(document.assumptions) <= _MOST_ON_TOP
    assumed = list(_labelled("assumed", document.assumptions, style))
    later = _labelled("assumed", [f"{len(document.assumptions)} things, listed at the end"], style)
    text = join_sections(
        [
            [_first_line(document, style), *skipped_lines(gaps, style)],
            *map(style.draw, overview_tables(document)),
            [
                *_labelled("time", summary.describe_time(document), style),
                *_labelled("flops", summary.describe_flops(document), style),
                *_labelled("memory", summary.describe_memory(document), style),
                *(assumed if is_brief else later),
            ],
            *(finding_lines(finding, style) for finding in shown),
            *map(style.draw, filter(None, [rewrite_table(document, everything=notes)])),
            *map(style.draw, step_tables(document, everything=notes)),
            () if is_brief else assumed,
            _skipped([item for item in document.skipped if item not in gaps], style, everything=notes),
            _closing(shown, folded, style),
        ]
    )
    return text + "".join(f"{line}\n" for line in document.left_out)


def _first_line(document: Document, style: Style) -> str:
    line = style(summary.headline(document), None if document.complete else "red", bold=True)
    return f"{line} ({style(summary.describe_input(document.graphs))})" if document.graphs else line


def _labelled(label: str, lines: Iterable[str], style: Style) -> Iterator[str]:
    for position, line in enumerate(lines):
        yield f"  {style((label if position == 0 else '').ljust(8), dim=True)} {style(line)}"


def finding_title(finding: ReportedFinding, style: Style) -> str:
    label = f"{finding.state or ''} {finding.severity}[{finding.rule}]".lstrip()
    colour = "green" if finding.state == "resolved" else SEVERITY_COLOURS[finding.severity]
    return f"{style(label, colour, bold=True)}: {style(finding.message, bold=True)}"


def finding_lines(finding: ReportedFinding, style: Style) -> Iterator[str]:
    yield finding_title(finding, style)
    arrow, bar, equals = (style(mark, "blue", bold=True) for mark in ("  -->", "   |", "   ="))
    if line := finding.user_line:
        yield f"{arrow} {style(str(line))}  {style((line.code or '').strip())}".rstrip()
    yield f"{arrow} {style(str(finding.location))}  {style(finding.subject)}".rstrip()
    for detail in finding.details:
        yield f"{bar}  {style(detail)}"
    _, *others = dict.fromkeys(str(other.user_line or other.location) for other in finding.occurrences)
    if others:
        yield f"{bar}  also at {style(first_few(others, _MOST_REPEATS))}"
    said = set()
    for label, text, caveat in summary.advice(finding, with_confidence=finding.confidence != "high"):
        heading = style(f"{label}:", "green", bold=True) if label in ("fix", "or") else f"{label}:"
        yield f"{equals} {heading} {style(text)}"
        if caveat and caveat not in said:
            yield f"{bar}    {style(caveat, dim=True)}"
        said.add(caveat)


def skipped_lines(skipped: Iterable[ReportedSkip], style: Style) -> list[str]:
    return [
        f"{style('skipped', 'magenta', bold=True)}: {style(f'{item.location}: {item.reason}')}"
        for item in skipped
    ]


def _skipped(skipped: Sequence[ReportedSkip], style: Style, everything: bool) -> Iterator[str]:
    listed = skipped if everything else skipped[:_MOST_SKIPPED]
    yield from skipped_lines(listed, style)
    if len(listed) < len(skipped):
        yield f"and {len(skipped) - len(listed)} more skipped; --notes lists them all"


def _closing(shown: list[ReportedFinding], folded: list[ReportedFinding], style: Style) -> Iterator[str]:
    if folded:
        counts = Counter(finding.rule for finding in folded)
        rules = ", ".join(rule if count == 1 else f"{rule} x{count}" for rule, count in counts.items())
        yield style(f"{plural(len(folded), 'note')} not shown ({rules}); add --notes", dim=True)
        if (first := folded[0]).is_costly_note:
            yield style(f"the costliest, {first.rule}: {first.cost_text}", dim=True)
    if any(remedy.kind != "source" for finding in shown for remedy in finding.remedies):
        yield "`kernlint fix` prints these settings, and `kernlint verify` measures them on your program."
    if shown:
        yield f"`kernlint explain {style(shown[0].rule)}` says more."
