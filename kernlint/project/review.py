"""What a gate makes of a report: less what the project has accepted, and with what went unchecked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kernlint.analysis.diff.findings import FindingRecord, compare_findings, record_of
from kernlint.analysis.diff.steps import has_shrunk, not_compared, summary_of
from kernlint.analysis.memory.pairs import missing_backward
from kernlint.engine.result import BUDGET_RULE, REGRESSION_RULE, Report
from kernlint.model.kernel import GENERATED_KINDS
from kernlint.model.source import Location, Skipped
from kernlint.model.step_summary import StepSummary
from kernlint.project.baseline import Baseline
from kernlint.text import plural

# No baseline accepts these: a budget is a limit, however long it has been exceeded, and the baseline has a
# step of its own to compare with.
_ABOUT_TOTALS = (BUDGET_RULE, REGRESSION_RULE)


@dataclass(frozen=True, slots=True)
class Review:
    report: Report  # holds only the findings that count
    accepted: int | None = None  # None without a baseline
    gone: int = 0  # baseline entries that nothing matched
    worse: frozenset[str] = frozenset()  # the fingerprints of those that the baseline has as less bad

    @property
    def left_out(self) -> list[str]:
        """What a reader should know is not in the report, a sentence each."""
        sentences = (
            (self.accepted, "not shown: {} in the baseline"),
            (self.report.ignored, "not shown: {} that the configuration or a comment ignores"),
            (self.gone, "gone: {} of the baseline; --write-baseline updates it"),
        )
        return [sentence.format(plural(count, "finding")) for count, sentence in sentences if count]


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
    on_cuda = (a for a in report.analyses if a.graph.device and a.graph.device.type == "cuda")
    if untimed := next((a for a in on_cuda if a.graph.kernels and not a.rates.known), None):
        advice = "name one like it with --gpu, or describe it in the configuration"
        yield untimed.graph.location, f"the card's speed is not known, so costs were not checked: {advice}"
    for forward in missing_backward(report.program.pairs):
        # A capture has each graph that ran, and a source file has only one.
        if not forward.run and ".py" not in forward.location.path.rpartition("/")[2]:
            yield forward.location, "the backward graph of this forward graph is missing, and was not checked"
    for finding in report.findings:
        if finding.rule == BUDGET_RULE and not finding.reaches("warning"):
            yield finding.location, finding.message


def records(report: Report) -> list[FindingRecord]:
    """The findings that a baseline may accept."""
    graphs = {graph.id: graph for graph in report.graphs}
    return [record_of(f, graphs.get(f.graph)) for f in report.findings if f.rule not in _ABOUT_TOTALS]


def baseline_of(report: Report) -> Baseline:
    return Baseline(records(report), [now for _, now in _steps(report)])


def _steps(report: Report) -> Iterator[tuple[StepSummary | None, StepSummary]]:
    """Of each captured program: the step that it was compared with, and its own."""
    for name, program in report.programs.items() or [(report.name, report.program)]:
        if program.whole_step:
            yield program.earlier_step, summary_of(program.whole_step, name)


def _unchecked_steps(steps: Iterable[tuple[StepSummary | None, StepSummary]]) -> Iterator[str]:
    for then, now in steps:
        missing = "the baseline has no step to compare this one with; --write-baseline adds it"
        for text in not_compared(then, now) if then else [missing]:
            yield f"{now.program}: {text}" if now.program else text


def left_by(report: Report, accepted: Baseline) -> Baseline:
    """The entries that the findings of `report` do not use up."""
    unused = compare_findings(accepted.findings, records(report)).gone
    return accepted._replace(findings=[accepted.findings[index] for index in unused])


def against_baseline(report: Report, accepted: Baseline) -> Review:
    baseline = accepted.findings
    findings = [finding for finding in report.findings if finding.rule not in _ABOUT_TOTALS]
    steps = list(_steps(report))
    is_smaller = any(then and has_shrunk(then, now) for then, now in steps)
    changes = compare_findings(baseline, records(report), is_smaller)
    kept = [finding for finding in report.findings if finding.rule in _ABOUT_TOTALS]
    for index, finding in enumerate(findings):
        if how := changes.worse.get(index):
            kept.append(replace(finding, details=(*finding.details, f"worse than in the baseline: {how}")))
        elif index in changes.new:
            kept.append(finding)
    caveats = [accepted.caveat] if accepted.caveat and changes.same else []
    caveats += _unchecked_steps(steps) if REGRESSION_RULE in report.rules else ()
    return Review(
        report=replace(report, findings=tuple(kept), assumptions=(*caveats, *report.assumptions)),
        accepted=len(changes.same),
        gone=sum(baseline[index].rule in report.rules for index in changes.gone) if report.complete else 0,
        worse=frozenset(findings[index].fingerprint for index in changes.worse),
    )
