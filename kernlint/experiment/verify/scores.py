"""A variant's trials, and the plain values that the search and the result take from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernlint.experiment.generated import finding_rows
from kernlint.experiment.verify.trial import Trial
from kernlint.experiment.verify.variants import Variant
from kernlint.experiment.verify.verdicts import Comparison, compare, ratio_of, sizes_vary, verdict_of
from kernlint.model.verification import Confirmation, FindingRow, Measure, Method, Status
from kernlint.probe.changes.change import Change
from kernlint.remedy.safety import why_unsafe

_SHARE_TO_KEEP = 0.5  # of a gain, in fresh processes


@dataclass(slots=True)
class Trials:
    """All that has been done with one variant so far."""

    variant: Variant
    first: Trial | None = None
    seconds: float | None = None  # that the first took
    preview: Trial | None = None
    alone: Trial | None = None  # in processes of its own, after it was timed in a running program
    unprofiled: Trial | None = None  # of one whose wall time rose there; its wall time then counts
    is_analysed: bool = False  # that takes seconds, which the next trial need not wait for

    @property
    def failed(self) -> Trial | None:
        if self.first and self.first.failure:
            return self.first
        return self.alone if self.alone and self.alone.failure not in (None, "same code") else None


class CodeChanges(NamedTuple):
    """What analysis says of a variant's code, against the baseline's."""

    unsafe: str | None = None
    findings_gone: tuple[FindingRow, ...] = ()
    findings_new: tuple[FindingRow, ...] = ()
    kernel_keys: frozenset[str | None] = frozenset()


@dataclass(frozen=True, slots=True)
class Score:
    variant: Variant
    status: Status = "unfinished"
    method: Method = "fresh"
    seconds: float | None = None
    comparison: Comparison = Comparison()
    added_time: Measure | None = None  # against its parent
    differs: bool = False  # in its results
    retimed: bool = False
    ran_alone: bool = False  # after a paired trial
    confirmation: Confirmation | None = None
    code: CodeChanges | None = None  # None: not analysed yet
    idle: Change = Change()  # the rewrites that matched nothing

    @property
    def is_timed(self) -> bool:
        return self.status in ("measured", "estimated")


def score(trials: Trials, baseline: Trial) -> Score:
    first, alone = trials.first, trials.alone
    if first is None:
        return Score(trials.variant)
    status: Status = "estimated" if first.method == "estimated" else "measured"
    found = Score(
        trials.variant,
        (trials.failed and trials.failed.failure) or status,
        first.method,
        trials.seconds,
        differs=(alone or first).differs,
        retimed=trials.unprofiled is not None,
        ran_alone=alone is not None,
        idle=first.idle,
    )
    if first.failure:
        return found
    timed = compare(first, baseline)
    if trials.unprofiled:
        timed = timed._replace(wall=compare(trials.unprofiled, baseline).wall)
    if alone and found.is_timed:
        again = compare(alone, baseline)
        holds = _keeps_its_gains(timed, again)
        found = replace(found, confirmation=Confirmation(len(alone.samples), holds, again.gpu, again.wall))
        # A process of its own gives the true peak, as nothing of other variants is in it. But a first run's
        # CUDA graphs also hold what autotuning took, so it cannot show a change by itself.
        if again.peak and again.peak.verdict and verdict_of(timed.peak) != "no change":
            timed = timed._replace(peak=again.peak)
    added = compare(first.against_parent, baseline).time if first.parent_samples else None
    code = _code_changes(first, alone, baseline) if trials.is_analysed else None
    return replace(found, comparison=timed, added_time=added, code=code)


def _keeps_its_gains(paired: Comparison, alone: Comparison) -> bool | None:
    """None if it had none. One in the kernels counts only where there is no other."""
    names = ("wall" if paired.by_wall else "gpu", "peak")
    gains = [name for name in names if verdict_of(getattr(paired, name)) == "better"]
    if not gains and verdict_of(paired.kernel) != "better":
        return None
    ratios = ([ratio_of(getattr(each, name)) for each in (paired, alone)] for name in gains or ["kernel"])
    return all(math.log(again) <= _SHARE_TO_KEEP * math.log(first) for first, again in ratios)


def _code_changes(first: Trial, alone: Trial | None, baseline: Trial) -> CodeChanges:
    trials = [alone, first] if alone and not alone.failure else [first]  # the most telling first
    theirs, variant = baseline.generated, first.variant
    generated = [trial.generated for trial in trials if trial.generated]
    if not (theirs and generated):
        return CodeChanges()
    known = {finding.fingerprint for finding in theirs.wrong_results}
    wrong = (f for ours in generated for f in ours.wrong_results if f.fingerprint not in known)
    unsafe = next((f"its code draws {finding.rule}, a {finding.message}" for finding in wrong), None)
    unsafe = unsafe or (why_unsafe(variant.change.options, theirs.report.program) if theirs.report else None)
    changes = CodeChanges(unsafe, kernel_keys=generated[-1].kernel_keys)
    ours = next((trial.generated for trial in trials if _is_comparable(trial, baseline)), None)
    if ours is None:
        return changes
    by_code = not (variant.command or any(edit.acts_at_run_time for edit in variant.change))
    gone, new = theirs.lacking_in(ours, by_code), ours.lacking_in(theirs, by_code)
    return changes._replace(findings_gone=finding_rows(gone), findings_new=finding_rows(new))


def _is_comparable(trial: Trial, baseline: Trial) -> bool:
    """Code that was generated for other batches has other findings, whatever the variant does."""
    if not (trial.report and baseline.report):
        return False
    if trial.method == "paired":
        return not sizes_vary(trial.samples, trial.controls, baseline.runs[0].readings)
    if trial.method == "estimated" and not trial.controls:
        return False
    ours, theirs = ({g.compile_id for g in each.graphs} for each in (trial, baseline))
    return ours == theirs or trial.variant.command is not None
