"""What came of trying one variant in one way."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from kernlint.engine.result import Report
from kernlint.experiment.generated import Generated
from kernlint.experiment.runs import Run, Sample
from kernlint.experiment.verify.variants import Variant
from kernlint.model.graph import Graph
from kernlint.model.verification import Failure, Method, Numerics
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.rewrite import Rewrite


@dataclass(slots=True)
class Trial:
    variant: Variant
    method: Method = "fresh"
    failure: Failure | Literal["not applied", "same code"] | None = None  # why it has no samples
    detail: str | None = None
    log: str | None = None  # the output of the process that failed
    generated: Generated | None = None
    numerics: Numerics | None = None
    samples: list[Sample] = field(default_factory=list)
    controls: list[Sample] = field(default_factory=list)  # the baseline's, taken in turn with `samples`
    parent_samples: list[Sample] = field(default_factory=list)  # likewise
    runs: list[Run] = field(default_factory=list)  # the first one compiled
    idle: Change = Change()  # the rewrites that matched nothing

    @property
    def against_parent(self) -> Trial:
        return replace(self, controls=self.parent_samples)

    @property
    def peak_bytes(self) -> float | None:
        return max((sample.peak_bytes for sample in self.samples if sample.peak_bytes), default=None)

    @property
    def is_on_gpu(self) -> bool:
        return any(rank.gpu_name for run in self.runs for rank in run.ranks)

    @property
    def differs(self) -> bool:
        """Whether it was seen to change the results."""
        return self.numerics is not None and self.numerics.verdict == "different"

    @property
    def report(self) -> Report | None:
        return self.generated.report if self.generated else None

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.generated.graphs if self.generated else ()

    @property
    def torch_version(self) -> str | None:
        stated = self.runs[0].ranks[0].torch_version
        return stated or next((graph.run.torch_version for graph in self.graphs if graph.run), None)


def trial_of(
    variant: Variant, method: Method, run: Run, generated: Generated, compared_with: Trial | None
) -> Trial:
    """What is known once a variant has compiled, with no samples yet."""
    if run.failure:
        return Trial(variant, method, run.failure, run.detail, run.log)
    trial = Trial(variant, method, detail=run.detail, generated=generated, runs=[run])
    if variant.change and (reason := _why_not_applied(variant, run, generated)):
        return replace(trial, failure="not applied", detail=reason)
    unmatched = _unmatched(variant, method, run, generated)
    trial.idle = Change(edits=unmatched.of(Rewrite))
    if variant.added and not variant.added - unmatched:
        return replace(trial, failure="not applied", detail=_matched_nothing(variant.added, generated))
    # The search tries rewrites to learn which of them match.
    if missed := unmatched if variant.kind == "setting" else unmatched - trial.idle:
        trial.detail = _matched_nothing(missed, generated)
    earlier = compared_with and compared_with.generated
    may_differ = variant.command or any(edit.acts_at_run_time for edit in variant.added)
    if earlier and generated.code and earlier.code == generated.code and not may_differ:
        return replace(trial, failure="same code", detail="it changes no generated code")
    return trial


def _unmatched(variant: Variant, method: Method, run: Run, generated: Generated) -> Change:
    """A preview counts no matches, but its capture has the sites of the rewrites."""
    if method != "estimated":
        return Change(edits=(e for e in variant.change if all(e.name in r.unmatched for r in run.ranks)))
    rewritten = {site.rewrite for site in generated.rewrite_sites if site.rewritten}
    return Change(edits=(edit for edit in variant.change.of(Rewrite) if edit.subject not in rewritten))


def _matched_nothing(change: Change, generated: Generated) -> str:
    names = {edit.subject for edit in change.of(Rewrite)}
    left_alone = (site for site in generated.rewrite_sites if site.rewrite in names and not site.rewritten)
    near = next(left_alone, None)
    where = near and near.line and f" at {near.line.brief}"
    reason = f"; a site of {near.rewrite}{where or ''} was left alone, as {near.summary}" if near else ""
    return f"nothing that was compiled matched {', '.join(edit.name for edit in change)}{reason}"


def _why_not_applied(variant: Variant, run: Run, generated: Generated) -> str | None:
    if not run.has_compiled and not generated.code:
        return "Inductor compiled no graph: the program may load code that was compiled earlier"
    if overridden := [note for rank in run.ranks for note in rank.overridden]:
        return f"the program or torch overrode it: {overridden[0]}"
    for edit in variant.change:
        reason = next((rank.refused[edit.name] for rank in run.ranks if edit.name in rank.refused), None)
        if reason or (edit.names_a_kernel and generated.graphs and edit.target not in generated.kernel_keys):
            return f"{edit.label or edit.name} was left as it was: {reason or 'it was not generated'}"
    return None
