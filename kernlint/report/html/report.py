"""The page of `kernlint analyze`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePath

from kernlint.engine.result import Report
from kernlint.project.review import Review
from kernlint.remedy.recommend import recommend
from kernlint.report import summary, whole_step
from kernlint.report.document import document_of
from kernlint.report.formats import kernel_columns
from kernlint.report.html.findings import FindingView, fix_code, remedy_views, rule_pages
from kernlint.report.html.kernels import KernelView, RegisterAxis, kernel_data
from kernlint.report.html.links import GraphLinks, Place
from kernlint.report.html.memory import memory_data
from kernlint.report.html.page import render_page
from kernlint.report.html.step import ProcessChart, items_shown
from kernlint.report.html.time_chart import MOST_WORK, time_chart, timed_work
from kernlint.report.overview import overviews
from kernlint.report.records import Document
from kernlint.report.rewrites import describe_idle
from kernlint.text import plural


def render_report(source: Report | Review) -> str:
    """Sources, timelines and the time chart need more than the records hold, and read the analysis."""
    document, report = document_of(source), source.report if isinstance(source, Review) else source
    links = {analysis.graph.id: GraphLinks(analysis) for analysis in report.analyses}
    findings, graphs = [], report.graphs
    for finding in document.findings:
        places = [links[at.graph].link(finding, at) if at.graph else Place(at) for at in finding.occurrences]
        findings.append(FindingView(finding, places, remedy_views(finding, graphs)))
    rows = {links[g.id]: [KernelView(kernel, links[g.id]) for kernel in g.kernels] for g in document.graphs}
    kernels = [row for of_graph in rows.values() for row in of_graph]
    charted = [row for row in kernels if row.pressure is not None]
    work = timed_work(document.graphs, links)
    paths = list(dict.fromkeys(each.location.path for each in graphs or report.program.processes))
    return render_page(
        "report.html",
        scripts=("source", "actions", "kernel", "timeline", "memory"),
        data=(
            {each.memory: memory_data(each), **{row.address: kernel_data(row) for row in of_graph}}
            for each, of_graph in rows.items()
        ),
        document=document,
        subject=_subject(report, paths),
        paths=paths,
        summary=summary,
        whole_step=whole_step,
        overviews=overviews(document),
        process=document.whole_step and ProcessChart(document.whole_step.memory),
        items_shown=items_shown,
        idle_rewrites=describe_idle(document),
        links=links,
        facts=[(label, lines) for label, lines in _facts(document, report) if lines],
        findings=findings,
        recommended=recommend([each for each in report.findings if each.reaches("warning")], report.program),
        fix_code=fix_code,
        rules=rule_pages(document.findings),
        kernels=kernels,
        charted=sorted(charted, key=lambda row: (-row.fit.rank, -(row.pressure or 0))),
        axis=RegisterAxis([row.facts.likely for row in charted if row.facts.likely]),
        graphs=document.graphs,
        columns=[column for column in kernel_columns(document.profile is not None) if not column.under],
        work=work,
        is_all_work=len(work) < MOST_WORK,
        chart=time_chart(work, links.values()),
    )


def _subject(report: Report, paths: list[str]) -> str:
    """A capture goes by its folder's name, since its files have hashes for names."""
    if not paths:
        return "no input"
    if any(graph.run for graph in report.graphs) or any(each.steps for each in report.program.processes):
        return PurePath(paths[0]).parent.parent.name or "a capture"
    return PurePath(paths[0]).name + (f" and {plural(len(paths) - 1, 'other file')}" if paths[1:] else "")


def _facts(document: Document, report: Report) -> Iterator[tuple[str, list[str]]]:
    if document.graphs:
        yield "Card", list(dict.fromkeys(_cards(report))) or ["unknown"]
        yield "torch", list(dict.fromkeys(_releases(report)))
        yield "Read", [summary.count_input(document.graphs)]
        yield "Time", list(summary.describe_time(document))
    yield "FLOPs", list(summary.describe_flops(document))
    yield "Memory", list(summary.describe_memory(document))
    yield "Compiling", [*filter(None, [whole_step.describe_compile_times(document.graphs)])]
    yield "Assumed", list(document.assumptions)


def _cards(report: Report) -> Iterator[str]:
    for analysis in report.analyses:
        card, device = analysis.card, analysis.graph.device
        if card:
            rate = f", {card.bandwidth / 1e12:.3g} TB/s" if card.bandwidth else ""
            yield f"{card.product or card.name}{rate}{' (assumed)' if card.assumed else ''}"
        elif device and device.type != "cuda":
            yield "CPU" if device.type == "cpu" else f"{device.type} {device.cc or ''}".rstrip()


def _releases(report: Report) -> Iterator[str]:
    for graph in report.graphs:
        stated = graph.run and graph.run.torch_version
        yield stated or f"{graph.release}{'' if graph.release.stated else ' (judged from the code)'}"
