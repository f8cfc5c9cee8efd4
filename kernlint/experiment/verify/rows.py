"""From a variant's outcomes to its row of the result."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernlint.experiment.generated import Generated, finding_rows
from kernlint.experiment.intervals import estimate
from kernlint.experiment.samples import typical
from kernlint.experiment.verify import numerics, verdicts
from kernlint.experiment.verify.candidates import Candidate
from kernlint.experiment.verify.trying import Tried
from kernlint.inductor.settings import FREEZING
from kernlint.model.verification import Confirmation, KernelRow, Measure, Prediction, Variant
from kernlint.remedy.levers import may_gain_from_freezing
from kernlint.remedy.safety import why_unsafe
from kernlint.text import format_time

_SHARE_TO_KEEP = 0.5  # of a gain, in fresh processes


@dataclass(slots=True)
class Entry:
    """All that is known about one candidate so far."""

    candidate: Candidate
    outcome: Tried | None = None
    preview: Tried | None = None  # of one that is then measured
    confirmation: Tried | None = None  # of one that was timed in a running program
    unprofiled: Tried | None = None  # of one whose wall time rose there; its wall time then counts
    proposals: list[Candidate] | None = None  # what to try on top of it

    @property
    def fresh(self) -> Tried | None:
        """Its runs in processes of its own, or its estimate if nothing is run."""
        return self.confirmation or (
            self.outcome if self.outcome and self.outcome.method != "paired" else None
        )

    def compared_with(self, baseline: Tried) -> verdicts.Comparison:
        assert self.outcome
        found = verdicts.compare(self.outcome, baseline)
        if self.unprofiled is None:
            return found
        return found._replace(wall=verdicts.compare(self.unprofiled, baseline).wall)


def build_rows(baseline: Tried, entries: Sequence[Entry]) -> list[Variant]:
    first = _described(_blank(baseline.change), baseline, baseline)
    if baseline.starts:
        first = _timed(first, Entry(baseline.change, baseline), baseline)
        first = replace(first, time_verdict=None, memory_verdict=None)
        first = replace(first, numerics=numerics.own_noise(baseline.starts))
    rows = [first, *(_row(entry, baseline) for entry in entries)]
    titles = Counter(row.title for row in rows)
    return [row if titles[row.title] == 1 else replace(row, title=f"{row.title} ({row.id})") for row in rows]


def is_confirmed(entry: Entry, baseline: Tried) -> bool:
    """Whether its own processes keep at least half of each gain that it showed beside the baseline."""
    assert entry.confirmation
    screened, alone = entry.compared_with(baseline), verdicts.compare(entry.confirmation, baseline)
    clock = "wall" if screened.by_wall else "gpu"
    gains = [name for name in (clock, "peak") if verdicts.verdict_of(getattr(screened, name)) == "better"]
    pairs = [(getattr(screened, name), getattr(alone, name)) for name in gains or ["kernel"]]
    return all(_log_ratio(again) <= _SHARE_TO_KEEP * _log_ratio(first) for first, again in pairs)


def describe_progress(outcome: Tried, baseline: Tried, seconds: float) -> str:
    comparison = verdicts.compare(outcome, baseline)
    figures = {"wall time" if comparison.by_wall else "GPU time": comparison.time, "memory": comparison.peak}
    changes = [
        f"{name} {each.ratio.value - 1:+.1%}{' (inconclusive)' * (each.verdict == 'inconclusive')}"
        for name, each in figures.items()
        if each and each.ratio
    ]
    return f"{outcome.failure or ', '.join(changes) or 'not compared'}; took {format_time(seconds * 1e6)}"


def torch_version(outcome: Tried) -> str | None:
    stated = outcome.starts[0].ranks[0].torch_version
    graphs = outcome.generated.graphs if outcome.generated and not stated else ()
    return stated or next((graph.run.torch_version for graph in graphs if graph.run), None)


def caveats(baseline: Tried, entries: Sequence[Entry]) -> list[str]:
    """What the reader must know to trust the table."""
    outcomes = [baseline, *filter(None, (each for e in entries for each in (e.outcome, e.confirmation)))]
    first, notes = baseline.starts[0].ranks[0], []
    if first.outcome == "ended":
        notes.append(f"The program stops after step {first.steps_taken}, so its first run reached its end.")
    for outcome in outcomes:
        name, ranks = outcome.change.id, [rank for start in outcome.starts for rank in start.ranks]
        if ranks and ranks[0].step != first.step:
            notes.append(
                f"For {name} a step was {ranks[0].step}, unlike the baseline's: --step makes them alike."
            )
        if outcome.generated and outcome.generated.problem:
            notes.append(f"The code of {name} was not analysed: {outcome.generated.problem}")
        notes += [f"The probe could not follow the program in {fault}" for r in ranks for fault in r.faults]
    paired = [each for each in outcomes if each.method == "paired" and each.samples and not each.failure]
    notes += _of_the_code(baseline, entries)
    return list(dict.fromkeys([*notes, *_drifting_gpu(baseline, paired), *_slower_host(baseline, paired)]))


def _of_the_code(baseline: Tried, entries: Sequence[Entry]) -> Iterator[str]:
    if not (baseline.generated and (report := baseline.generated.report)):
        return
    for finding in baseline.generated.wrong_results:
        yield (
            f"The program as it is draws {finding.rule}, a {finding.message}. Cure that first: a variant "
            f"that is right differs from it. See `kernlint explain {finding.rule}`."
        )
    if may_gain_from_freezing(report.program) and not any(
        FREEZING in e.candidate.fix.options for e in entries
    ):
        yield "If the weights never change after the first call, --set freezing=True may gain more."


def _drifting_gpu(baseline: Tried, paired: Sequence[Tried]) -> Iterator[str]:
    """Where the table has GPU times that do not go with the baseline's own."""
    usual = typical(baseline.samples).gpu_time_us
    if not usual:
        return
    times = (verdicts.compare(each, baseline).gpu for each in paired)
    beside = [time.estimate.value / time.ratio.value for time in times if time and time.ratio]
    farthest = max(beside, key=lambda time: abs(time - usual), default=usual)
    if abs(farthest / usual - 1) > verdicts.GPU_TIME.sameness:
        yield (
            f"The baseline's GPU time was {format_time(usual)} at first, and {format_time(farthest)} in turn "
            "with a variant. Each variant's change is against the steps beside it."
        )


def _slower_host(baseline: Tried, paired: Sequence[Tried]) -> Iterator[str]:
    """Where the table has wall times that do not go with the baseline's own."""
    usual = typical(baseline.samples)
    if not (usual.gpu_time_us and any(verdicts.compare(each, baseline).by_wall for each in paired)):
        return
    beside = max(typical(each.controls).wall_time_us or 0 for each in paired)
    if usual.wall_time_us and beside > usual.wall_time_us * (1 + verdicts.WALL_TIME.sameness):
        yield (
            f"In turn with the variants the baseline's wall time was up to {format_time(beside)}, since a "
            "profiler or other work slows the host. Each variant's change is against the steps beside it."
        )


def _blank(candidate: Candidate) -> Variant:
    row = Variant(candidate.id, candidate.kind, candidate.title, candidate.stored, "unfinished")
    return replace(
        row,
        conditions=candidate.conditions,
        builds_on=candidate.builds_on.id if candidate.builds_on else None,
    )


def _row(entry: Entry, baseline: Tried) -> Variant:
    row, outcome, alone = _blank(entry.candidate), entry.outcome, entry.confirmation
    if outcome is None:
        return row
    if outcome.method == "estimated" and baseline.method != "estimated":  # dropped for its preview
        row = replace(row, method="estimated", detail="it changes no code generated without the GPU")
        return replace(row, status="same code", time_verdict="no change", memory_verdict="no change")
    row = _described(row, outcome, baseline)
    if alone and alone.starts:
        row = replace(_described(row, alone, baseline), compile_seconds=row.compile_seconds)
    if not outcome.failure:
        row = _timed(row, entry, baseline)
    if entry.preview and not entry.preview.failure:
        expected = verdicts.compare(entry.preview, baseline)
        row = replace(row, predicted=Prediction(*map(_ratio, (expected.gpu, expected.wall, expected.peak))))
    failed = outcome if outcome.failure or not alone or alone.failure == "same code" else alone
    if failed.failure == "same code":
        row = replace(row, status="same code", detail=failed.detail, code_changed=False)
        return replace(row, time_verdict="no change", memory_verdict="no change")
    if failed.failure:
        row = replace(row, status=failed.failure, detail=failed.detail, log=failed.log or None)
        if failed.failure == "not applied":
            return replace(row, took_effect=False, time_verdict="not applied", memory_verdict="not applied")
        return replace(row, time_verdict="inconclusive", memory_verdict="inconclusive")
    return _confirmed(row, entry, baseline) if alone else row


def _described(row: Variant, outcome: Tried, baseline: Tried) -> Variant:
    """What it generated, and how that differs from the baseline's."""
    row = replace(row, method=outcome.method, numerics=outcome.numerics)
    ours, theirs = outcome.generated, baseline.generated
    if not (outcome.starts and ours and theirs):
        return row
    row = replace(row, compile_seconds=outcome.starts[0].compile_seconds or None)
    row = replace(row, torch_version=torch_version(outcome), kernels=_kernels(outcome))
    row = replace(row, findings=finding_rows(ours.findings) if ours.report else None)
    if outcome is baseline:
        return row
    row = replace(row, took_effect=bool(outcome.change.fix) or None)
    row = replace(row, code_changed=ours.code != theirs.code if ours.code or theirs.code else None)
    row = replace(row, unsafe=None if outcome.failure else _why_unsafe(outcome, ours, theirs))
    if outcome.failure or not (ours.report and theirs.report and _saw_the_same_shapes(outcome, baseline)):
        return row
    by_code = not replace(outcome.change, builds_on=None).acts_outside_the_code
    gone, new = theirs.lacking_in(ours, by_code), ours.lacking_in(theirs, by_code)
    return replace(row, findings_gone=finding_rows(gone), findings_new=finding_rows(new))


def _why_unsafe(outcome: Tried, ours: Generated, theirs: Generated) -> str | None:
    known = {finding.fingerprint for finding in theirs.wrong_results}
    if new := next((finding for finding in ours.wrong_results if finding.fingerprint not in known), None):
        return f"its code draws {new.rule}, a {new.message}"
    return why_unsafe(outcome.change.fix.options, theirs.report.program) if theirs.report else None


def _saw_the_same_shapes(outcome: Tried, baseline: Tried) -> bool:
    """Code that was generated for other batches has other findings, whatever the variant does."""
    assert outcome.generated and baseline.generated
    if outcome.method == "paired":
        return not verdicts.sizes_vary(outcome.samples, outcome.controls, baseline.starts[0].readings)
    if outcome.method == "estimated" and not outcome.controls:
        return False
    ours, theirs = ({g.compile_id for g in each.graphs} for each in (outcome.generated, baseline.generated))
    return ours == theirs or outcome.change.command is not None


def _timed(row: Variant, entry: Entry, baseline: Tried) -> Variant:
    assert entry.outcome
    outcome, found = entry.outcome, entry.compared_with(baseline)
    against_rival = verdicts.compare(replace(outcome, controls=outcome.rivals), baseline)
    troubles = [rank.detail for start in outcome.starts for rank in start.ranks if rank.detail]
    if outcome.method == "fresh" and any(start.is_mostly_disturbed for start in outcome.starts):
        troubles.append("the compiler was at work during most of the timed steps: raise --skip")
    return replace(
        row,
        status="estimated" if outcome.method == "estimated" else "measured",
        method=outcome.method,
        detail=troubles[0] if troubles else outcome.detail,
        runs=len(outcome.samples) if outcome.method == "fresh" else 0,
        gpu_time_us=found.gpu,
        kernel_time_us=found.kernel,
        wall_time_us=found.wall,
        peak_bytes=found.peak,
        time_verdict=found.time_verdict,
        memory_verdict=verdicts.verdict_of(found.peak),
        by_wall_time=found.by_wall,
        wall_retimed=entry.unprofiled is not None,
        added_time=against_rival.time if outcome.rivals else None,
    )


def _confirmed(row: Variant, entry: Entry, baseline: Tried) -> Variant:
    """A process of its own also gives the true peak: nothing of other variants is in it."""
    assert entry.confirmation
    alone, runs = verdicts.compare(entry.confirmation, baseline), len(entry.confirmation.samples)
    gains = "better" in (row.time_verdict, row.memory_verdict, verdicts.verdict_of(row.kernel_time_us))
    holds = is_confirmed(entry, baseline) if gains else None
    row = replace(row, runs=runs, confirmation=Confirmation(runs, holds, alone.gpu, alone.wall))
    # But a first run's CUDA graphs also hold what autotuning took, so it cannot show a change by itself.
    if alone.peak and alone.peak.verdict and row.memory_verdict != "no change":
        return replace(row, peak_bytes=alone.peak, memory_verdict=alone.peak.verdict)
    return row


def _kernels(outcome: Tried) -> tuple[KernelRow, ...]:
    assert outcome.generated
    rows = outcome.generated.kernel_rows()
    graphs_by_name = Counter(name for name, _ in {(row.name, row.graph) for row in rows})

    def timed(row: KernelRow) -> KernelRow:
        times = [time for sample in outcome.samples if (time := sample.by_kernel_us.get(row.name))]
        return replace(row, time_us=estimate(times)) if times and graphs_by_name[row.name] == 1 else row

    return tuple(sorted(map(timed, rows), key=lambda row: -row.time_us.value if row.time_us else 0))


def _ratio(quantity: Measure | None) -> float | None:
    return quantity.ratio.value if quantity and quantity.ratio else None


def _log_ratio(quantity: Measure | None) -> float:
    return math.log(_ratio(quantity) or 1)
