"""`kernlint.analyze`: inputs to a report."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from kernlint.analysis.cards import card_for, find_card
from kernlint.analysis.program import ProgramAnalysis
from kernlint.engine.assumptions import assumptions
from kernlint.engine.comments import Comments, unused_notice
from kernlint.engine.findings import run_rules
from kernlint.engine.loading import load_graphs
from kernlint.engine.registry import all_rules, choose_rules
from kernlint.engine.result import REGRESSION_RULE, Report
from kernlint.engine.suppression import Ignore
from kernlint.errors import KernlintError
from kernlint.inductor.releases import stated_release
from kernlint.inputs.read import HOW_TO_GET_A_DUMP, Inputs, read_inputs
from kernlint.model.device import Card, Release
from kernlint.model.graph import Graph
from kernlint.model.run import UserLine
from kernlint.model.source import Skipped
from kernlint.model.step_summary import StepSummary
from kernlint.model.trace import Trace
from kernlint.rule import Options

PathLike = str | os.PathLike[str]


def analyze(
    *inputs: PathLike,
    gpu: str | None = None,
    torch: str | None = None,
    select: Collection[str] | None = None,
    ignore: Collection[str] = (),
    options: Mapping[str, Options] | None = None,
    profile: PathLike | None = None,
    compile: bool | Literal["spilling"] = False,
    compile_all: bool = False,
    python: PathLike | None = None,
    allow_empty: bool = False,
    cache: bool = True,
    workers: int = 1,
    ignored_places: Sequence[Ignore] = (),
    described_cards: Sequence[Card] = (),
    earlier_step: StepSummary | None = None,
) -> Report:
    """Analyze dumps: files, folders or archives. The keywords are the flags of `kernlint analyze`.

    `options` sets rules' options, as in `{"mix-order-overfusion": {"max-loads": 10}}`. `workers` is how many
    processes may parse a large input. Raises `KernlintError` for wrong arguments and unreadable input. What
    was read only in part gives a report that is not `complete`. `compile="spilling"` compiles only the
    kernels that are estimated to spill.
    """
    if not inputs and not allow_empty:
        raise KernlintError(f"no input was given. {HOW_TO_GET_A_DUMP}")
    selected = _names(select or ())
    selected += [REGRESSION_RULE] if selected and earlier_step else []
    rules = choose_rules(selected, _names(ignore), options or {})
    ignored_rules = choose_rules(_names(ignore), (), options or {}) if _names(ignore) else []
    named_card = find_card(gpu, described_cards) if gpu else None
    release = _stated_release(torch) if torch else None
    read = read_inputs([os.fspath(path) for path in inputs])
    graphs = load_graphs(read.modules, cache, workers)
    explained = {item.location for item in read.skipped}  # the reader knows best why text is missing
    skipped = [*read.skipped, *(item for g in graphs for item in g.skipped if item.location not in explained)]
    graphs = [
        graph for graph in graphs if graph.kernels or graph.actions or (graph.has_wrapper and graph.complete)
    ]
    # Without code there may still be torch's warnings to report.
    has_events = any(process.compiler_events for process in read.processes)
    no_code = None if graphs or allow_empty else _no_code_error(read, skipped)
    if no_code and not has_events:
        raise no_code
    skipped += read.empty
    notes = list(_contradictions(graphs, release))
    graphs = [replace(graph, release=release) for graph in graphs] if release else _dated_together(graphs)

    trace = _read_trace(os.fspath(profile)) if profile else None
    cards = _cards(graphs, named_card, trace, described_cards)
    resources = None
    if compile or compile_all:
        from kernlint.engine.compiling import compile_graphs, compile_spilling

        python = os.fspath(python) if python else None
        if compile == "spilling":
            compilation = compile_spilling(graphs, cards, python, cache)
        else:
            compilation = compile_graphs(graphs, cards, compile_all, python, cache)
        resources = compilation.resources
        skipped += compilation.skipped
        notes += compilation.assumptions
    program = ProgramAnalysis(graphs, cards, trace, resources, read.processes, earlier_step=earlier_step)
    comments = Comments(_user_lines(program))
    findings, failures, ignored = run_rules(
        program, rules if graphs or has_events else (), (*ignored_places, comments), ignored_rules
    )
    if no_code and read.empty and not any(finding.reaches("warning") for finding in findings):
        raise no_code
    skipped += (*failures, *comments.faulty(all_rules()))
    if not any(item.loss for item in skipped):
        skipped += map(unused_notice, comments.unused([rule.name for rule, _ in rules]))
    return Report(
        program=program,
        findings=tuple(findings),
        skipped=tuple(dict.fromkeys(skipped)),
        assumptions=tuple(dict.fromkeys((*notes, *assumptions(program)))),
        rules=tuple(rule.name for rule, _ in rules),
        ignored=ignored,
        source_files=comments.paths,
        used_comments=frozenset(comments.used),
    )


def _user_lines(program: ProgramAnalysis) -> Iterator[UserLine]:
    yield from (event.line for event in program.compiler_events if event.line)
    for each in program.whole_step.rounds if program.whole_step else ():
        yield from (place.line for place in each.observed.places if place.line)
    for run in filter(None, (analysis.graph.run for analysis in program.analyses)):
        yield from filter(None, (run.compile_site,))
        for lines in (*run.user_lines.values(), *run.statement_lines.values()):
            yield from lines


def _names(given: Collection[str]) -> list[str]:
    groups = [given] if isinstance(given, str) else given
    return [name.strip() for group in groups for name in group.split(",") if name.strip()]


def _stated_release(text: str) -> Release:
    if (release := stated_release(text)) is None:
        raise KernlintError(f"{text!r} is not a torch release with torch.compile; write it as 2.11 or 2.11.0")
    return release


def _contradictions(graphs: Sequence[Graph], stated: Release | None) -> list[str]:
    if stated is None:
        return []
    others = (g.release for g in graphs if not g.release.oldest <= stated.oldest <= g.release.newest)
    return [f"torch {stated} was asked for, but the dump looks like {release}" for release in others]


def _dated_together(graphs: list[Graph]) -> list[Graph]:
    """One log comes from one torch, so a graph with few markers takes the date of its neighbours."""
    spans: dict[str, Release] = {}
    for graph in graphs:
        known = spans.get(graph.location.path, graph.release)
        oldest, newest = max(known.oldest, graph.release.oldest), min(known.newest, graph.release.newest)
        spans[graph.location.path] = Release(oldest, newest, known.stated)
    narrowed = ((graph, spans[graph.location.path]) for graph in graphs)
    return [replace(graph, release=span) if span.oldest <= span.newest else graph for graph, span in narrowed]


def _no_code_error(read: Inputs, skipped: Sequence[Skipped]) -> KernlintError:
    """One input without code among others, such as the log of a quiet rank, is only listed as skipped."""
    causes = [f"{item.location.path}: {item.reason}" for item in read.empty]
    causes += (f"{item.location}: {item.reason}" for item in skipped)
    causes = causes or ["it holds no kernel and no wrapper"]
    shown = "\n  ".join(causes[:5] + [f"and {len(causes) - 5} more"] * (len(causes) > 5))
    return KernlintError(f"no generated code could be read\n  {shown}\n{HOW_TO_GET_A_DUMP}")


def _read_trace(path: str) -> Trace:
    from kernlint.inputs.streams import text_chunks
    from kernlint.parse.trace import parse_trace

    return parse_trace(text_chunks(path), path)


def _cards(
    graphs: Sequence[Graph], named: Card | None, trace: Trace | None, described: Sequence[Card]
) -> dict[str, Card | None]:
    cards = {}
    for graph in graphs:
        recorded = (graph.run and graph.run.gpu_name) or (trace and trace.gpu_name) or None
        cards[graph.id] = card_for(graph.device, recorded, described)
    # A graph of library calls alone names no card, and runs on the same one as the others.
    usual = next(filter(None, cards.values()), None)
    return {
        graph.id: named or cards[graph.id] or usual
        if graph.device is None or graph.device.type == "cuda"
        else None
        for graph in graphs
    }
