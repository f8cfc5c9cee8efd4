"""The further runs that it takes to tell whether a variant keeps the program's results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kernlint.experiment.runs import Run
from kernlint.experiment.verify import numerics
from kernlint.experiment.verify.program import Message
from kernlint.experiment.verify.variants import BASELINE, Variant
from kernlint.model.verification import Numerics
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.rewrite import Rewrite

# By the words that follow "a run": its change, and whether it is widened.
_REFERENCES = {
    "in higher precision": (Change(), True),
    "that rounds as eager code does": (Change({"emulate_precision_casts": True}), False),
}
Start = Callable[[Variant, str, Message | None], Run]  # a process of its own, by the name of its folder


class _Unchanged(NamedTuple):
    """How to run the program as it is, for its results alone."""

    start: Start
    calls: int  # of compiled functions, after which it may stop
    # A rewrite may keep Dynamo from breaking a graph. These are in force for that, and rewrite nothing.
    rewrites: Change = Change()
    without_dropout: bool = False

    def run(self, name: str, change: Change = Change(), **how: bool) -> Run:  # noqa: B008
        variant = Variant("setting", self.rewrites | change, id="reference")
        return self.start(variant, name, self.message(unrewritten=bool(self.rewrites), **how))

    def message(self, **how: bool) -> Message:
        return {"calls": self.calls, "keys": [], "without_dropout": self.without_dropout, **how}


def checked(variant: Variant, ours: Run, baseline: list[Run], start: Start) -> Numerics:
    """A difference counts only if it is more than the program's own rounding explains."""
    verdict, has_dropout = numerics.check(ours, baseline), baseline[0].has_dropout
    if variant.rewrites and (numerics.is_in_doubt(verdict) and has_dropout or _has_other_calls(verdict)):
        rewrites = Change(edits=variant.change.of(Rewrite))
        return _beside_eager(
            variant, ours, _Unchanged(start, len(ours.ranks[0].calls), rewrites, has_dropout)
        )
    unchanged = _Unchanged(start, len(baseline[0].ranks[0].calls))
    return _settled(ours, baseline, unchanged, partial(start, BASELINE, "repeat", None))


def _has_other_calls(verdict: Numerics) -> bool:
    return verdict.verdict == "not checked" and not numerics.is_in_doubt(verdict)


def _beside_eager(variant: Variant, ours: Run, unchanged: _Unchanged) -> Numerics:
    """For a rewritten program, which may have other graphs and random numbers than the baseline."""
    if unchanged.without_dropout:
        ours = unchanged.start(variant, "no-dropout", unchanged.message())
    is_eager = not (theirs := unchanged.run("eager", eager=True)).failure  # it starts soonest, if it fits
    theirs = theirs if is_eager else unchanged.run("compiled")
    words = "with dropout off in both, " * unchanged.without_dropout
    if failed := next((each for each in (ours, theirs) if each.failure), None):
        return Numerics("not checked", f"{words}a run for the results failed: {failed.detail}")
    verdict = _settled(ours, [theirs], unchanged, partial(unchanged.run, "repeat", eager=is_eager))
    return replace(verdict, detail=f"{words}{verdict.detail}")


def _settled(ours: Run, baseline: list[Run], unchanged: _Unchanged, repeat: Callable[[], Run]) -> Numerics:
    """While it is in doubt: beside a reference, and then with one more run for the baseline's noise."""
    verdict, reference = numerics.check(ours, baseline), None
    if numerics.is_in_doubt(verdict):
        reference = _reference(baseline[0], unchanged)
        verdict = numerics.check(ours, baseline, reference)
    if numerics.is_in_doubt(verdict) and len(baseline) == 1 and not (again := repeat()).failure:
        baseline.append(again)
        verdict = numerics.check(ours, baseline, reference)
    return verdict


def _reference(first: Run, unchanged: _Unchanged) -> numerics.Reference | None:
    """Higher precision may not fit in memory. Other rounding then shows how much rounding matters."""
    for words, (change, widen) in _REFERENCES.items():
        run = unchanged.run("reference", change, widen=widen)
        if not run.failure and numerics.can_refer_to(run, first):
            return numerics.Reference(run, words)
    return None
