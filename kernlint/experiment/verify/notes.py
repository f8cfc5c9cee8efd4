"""What the reader of a result must know to trust its table."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from kernlint.experiment.runs import typical
from kernlint.experiment.verify import verdicts
from kernlint.experiment.verify.scores import Trials
from kernlint.experiment.verify.trial import Trial
from kernlint.inductor.settings import FREEZING
from kernlint.remedy.proposals.program import may_gain_from_freezing
from kernlint.text import format_time


def caveats(baseline: Trial, tried: Collection[Trials]) -> list[str]:
    trials = [baseline, *(trial for each in tried for trial in (each.first, each.alone) if trial)]
    first, notes = baseline.runs[0].ranks[0], []
    if first.outcome == "ended":
        notes.append(f"The program stops after step {first.steps_taken}, so its first run reached its end.")
    for trial in trials:
        name, ranks = trial.variant.id, [rank for run in trial.runs for rank in run.ranks]
        if ranks and ranks[0].step != first.step:
            notes.append(
                f"For {name} a step was {ranks[0].step}, unlike the baseline's: --step makes them alike."
            )
        if trial.generated and trial.generated.problem:
            notes.append(f"The code of {name} was not analysed: {trial.generated.problem}")
        notes += [f"The probe could not follow the program in {fault}" for r in ranks for fault in r.faults]
    paired = [each for each in trials if each.method == "paired" and each.samples and not each.failure]
    notes += _of_the_code(baseline, tried)
    return list(dict.fromkeys([*notes, *_drifting_gpu(baseline, paired), *_slower_host(baseline, paired)]))


def _of_the_code(baseline: Trial, tried: Collection[Trials]) -> Iterator[str]:
    if not (baseline.generated and (report := baseline.generated.report)):
        return
    for finding in baseline.generated.wrong_results:
        yield (
            f"The program as it is draws {finding.rule}, a {finding.message}. Cure that first: a variant "
            f"that is right differs from it. See `kernlint explain {finding.rule}`."
        )
    tried_freezing = any(FREEZING in each.variant.change.options for each in tried)
    if may_gain_from_freezing(report.program) and not tried_freezing:
        yield "If the weights never change after the first call, --set freezing=True may gain more."


def _drifting_gpu(baseline: Trial, paired: Sequence[Trial]) -> Iterator[str]:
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


def _slower_host(baseline: Trial, paired: Sequence[Trial]) -> Iterator[str]:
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
