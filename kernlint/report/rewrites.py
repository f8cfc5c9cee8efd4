"""What `rewrite=` did in a captured program: one row for each line and outcome."""

from __future__ import annotations

from collections.abc import Sequence

from kernlint.analysis.grouping import grouped
from kernlint.analysis.program import ProgramAnalysis
from kernlint.report.formats import brief_line
from kernlint.report.records import Document, ReportedRewrite
from kernlint.report.style import Columns, TextTable
from kernlint.text import format_time

_FEW = 12


def reported_rewrites(program: ProgramAnalysis) -> list[ReportedRewrite]:
    """Graphs that no steady step runs are left out: they hold the same sites at other sizes."""
    graphs = [analysis.graph for analysis in program.analyses if program.step.calls(analysis.graph.id)]
    placed = ((site, graph.id) for graph in graphs if graph.run for site in graph.run.rewrite_sites)
    rows = []
    for site, repeats in grouped(placed, lambda each: each[0]._replace(gain_us=None)).items():
        gains = [each.gain_us * program.step.calls(at) for each, at in repeats if each.gain_us is not None]
        ids = list(dict.fromkeys(graph for _, graph in repeats))
        gain = sum(gains) if gains else None
        rows.append(
            ReportedRewrite(site.rewrite, site.rewritten, site.summary, site.line, len(repeats), ids, gain)
        )
    return sorted(rows, key=lambda row: (not row.rewritten, -(row.gain_us or 0)))


def describe_idle(document: Document) -> str | None:
    met = {row.rewrite for row in document.rewrites}
    idle = [target for target in document.rewrites_in_force if target.partition("@")[0] not in met]
    return f"nothing resembles a site of {', '.join(idle)}" if idle else None


def rewrite_table(document: Document, everything: bool) -> TextTable | None:
    if not (document.rewrites or document.rewrites_in_force):
        return None
    shown: Sequence[ReportedRewrite] = document.rewrites if everything else document.rewrites[:_FEW]
    rows = [
        (
            row.rewrite,
            str(row.sites),
            format_time(row.gain_us) if row.rewritten else "",
            brief_line(row.user_line),
            f"{'rewritten' if row.rewritten else 'left alone'}: {row.summary}",
        )
        for row in shown
    ]
    columns: Columns = {"rewrite": "name", "sites": "figure", "gain a step": "figure"}
    columns |= {"at": "name", "outcome": "words"}
    rest = len(document.rewrites) - len(shown)
    remarks = (f"and {rest} more; --notes lists them all" if rest else None, describe_idle(document))
    return TextTable("Rewrites (gains estimated)", columns, rows, "; ".join(filter(None, remarks)) or None)
