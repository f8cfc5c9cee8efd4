"""A report as Markdown, for a pull request or a job summary."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from kernlint.engine.result import Report
from kernlint.project.review import Review
from kernlint.report import summary
from kernlint.report.document import document_of
from kernlint.report.overview import overview_tables
from kernlint.report.records import ReportedFinding, ReportedSkip
from kernlint.report.rewrites import rewrite_table
from kernlint.report.style import TextTable, join_sections
from kernlint.report.whole_step import step_tables
from kernlint.text import plural, printable

# GitHub refuses a comment of more than 65,536 characters.
_ROOM_FOR_FINDINGS = 35_000
_MOST_LISTED = 10
_MOST_IN_A_LIST = 50
_MARKUP = r"[\\`*\[\]<&~$#!]|^[>+-]|(?<!\w)_+|_+(?!\w)"
# What GitHub would turn into a link, a mention or an emoji, whatever is escaped.
_LINK_STARTS = r"(@|:(?=//|[a-z_]+:)|(?<=www)\.|#(?=\d))"


def escape(text: str) -> str:
    """`text` on one line, showing as it is written."""
    line = re.sub(_MARKUP, lambda match: "".join(f"\\{mark}" for mark in match[0]), _one_line(text))
    return re.sub(_LINK_STARTS, "\\1&#8203;", line)


def code(text: str) -> str:
    line = _one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """The cells are Markdown already. A bar ends a cell even inside a code span. Empty with no rows."""
    lines = (header, ["---"] * len(header), *rows) if rows else ()
    return ["| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines]


def bullets(texts: Iterable[str]) -> list[str]:
    return [f"- {escape(text)}" for text in texts]


def titled(title: str, lines: list[str]) -> list[str]:
    return [f"### {title}", "", *lines] if lines else []


def render_markdown(report: Report | Review, notes: bool = False) -> str:
    document = document_of(report)
    shown = [finding for finding in document.findings if notes or finding.severity != "note"]
    graphs = document.graphs
    facts = [summary.describe_input(graphs), *summary.describe_time(document)] if graphs else []
    facts += [*summary.describe_flops(document), *summary.describe_memory(document), *document.left_out]
    facts += [f"assumed: {text}" for text in document.assumptions[:_MOST_LISTED]]
    if more := document.assumptions[_MOST_LISTED:]:
        facts.append(f"and {plural(len(more), 'more assumption')}, which the other formats list")
    if hidden := len(document.findings) - len(shown):
        facts.append(f"not shown: {plural(hidden, 'note')}; add --notes")
    return join_sections(
        [
            [f"## kernlint: {summary.headline(document)}"],
            *drawn(overview_tables(document)),
            bullets(facts),
            *finding_sections(shown),
            *drawn(filter(None, [rewrite_table(document, everything=False)])),
            *drawn(step_tables(document)),
            skipped_lines(document.skipped),
        ]
    )


def drawn(tables: Iterable[TextTable]) -> Iterator[list[str]]:
    for title, columns, rows, remark in tables:
        kept = [(at, label, holds) for at, (label, holds) in enumerate(columns.items()) if holds != "bar"]
        cells = [
            [code(row[at]) if holds == "name" and row[at] else escape(row[at]) for at, _, holds in kept]
            for row in rows
        ]
        yield [f"**{escape(title)}**"]
        yield table([label for _, label, _ in kept], cells)
        yield [escape(remark or "")]


def finding_sections(findings: Sequence[ReportedFinding]) -> Iterator[list[str]]:
    """Those that there is no room for in full get a line each."""
    room = _ROOM_FOR_FINDINGS
    for position, finding in enumerate(findings):
        lines = list(_finding(finding))
        room -= sum(map(len, lines))
        if room < 0:
            yield titled("More findings", finding_list(findings[position:]))
            return
        yield lines


def finding_list(findings: Sequence[ReportedFinding]) -> list[str]:
    lines = [f"- {_title(finding)}" for finding in findings[:_MOST_IN_A_LIST]]
    if rest := findings[_MOST_IN_A_LIST:]:
        lines.append(f"- and {plural(len(rest), 'more finding')}; the other formats list them all")
    return lines


def skipped_lines(skipped: Sequence[ReportedSkip]) -> list[str]:
    listed = sorted(skipped, key=lambda item: not item.loss)[:_MOST_LISTED]
    lines = [f"- {code(str(item.location))}: {escape(item.reason)}" for item in listed]
    if len(skipped) > _MOST_LISTED:
        lines.append(f"- and {len(skipped) - _MOST_LISTED} more")
    return titled("Skipped", lines)


def _title(finding: ReportedFinding) -> str:
    state = f" ({finding.state})" if finding.state else ""
    return f"{finding.severity} {code(finding.rule)}: {escape(finding.message)}{state}"


def _finding(finding: ReportedFinding) -> Iterator[str]:
    yield f"### {_title(finding)}"
    yield ""
    parts = (finding.user_line, finding.location, finding.subject)
    where = ", ".join(code(str(part)) for part in parts if part)
    others = len(finding.occurrences) - 1
    yield f"At {where}" + (f", and in {plural(others, 'other place')}." if others else ".")
    yield ""
    yield from bullets(finding.details)
    for label, text, caveat in summary.advice(finding, with_confidence=True):
        yield f"- **{label.capitalize()}:** {escape(text)}"
        if caveat:
            yield f"  - {escape(caveat)}"


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
