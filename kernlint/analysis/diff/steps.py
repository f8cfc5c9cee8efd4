"""Two captured steps: whether their totals can be compared, and which lines and modules differ."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from kernlint.analysis.grouping import grouped
from kernlint.analysis.step.tree import Part
from kernlint.analysis.step.whole import WholeStep
from kernlint.cache import digest
from kernlint.model.run import UserLine
from kernlint.model.step_summary import PartFigures, StepSummary

# A part that changes by less than this share of the step's time and of its peak is not listed.
_LEAST_SHARE = 0.002
_LEAST = PartFigures(1, 1 << 20)
_NOTHING = PartFigures(0, 0)


class StepPart(NamedTuple):
    """A phase, a line, or a module without the modules inside it."""

    figures: PartFigures
    name: str = ""
    line: UserLine | None = None


class PartChange(NamedTuple):
    old: StepPart | None
    new: StepPart | None

    @property
    def figures(self) -> list[PartFigures]:
        return [side.figures if side else _NOTHING for side in self]

    @property
    def growth(self) -> PartFigures:
        then, now = self.figures
        return PartFigures(now.time_us - then.time_us, now.memory_bytes - then.memory_bytes)


def summary_of(step: WholeStep, program: str | None = None) -> StepSummary:
    """A capture that did not watch the eager operators, or found no end of a round, has no figures."""
    is_timed = step.time["eager"] is not None
    whole = _figures([step.by_line])
    lines = {key: part.figures for key, part in sorted(lines_of(step).items())}
    return StepSummary(
        program,
        step.rates.card.name if step.rates.known else None,
        step.evidence,
        round(step.wall_us, 1) if is_timed else None,
        round(step.gpu_us, 1) if is_timed else None,
        step.untimed,
        step.peak_bytes if step.observed.sees_ops else None,
        step.peak_is_lower_bound,
        {key: figures for key, figures in lines.items() if _weight(figures, whole) >= _LEAST_SHARE},
    )


def why_times_differ_anyway(then: StepSummary, now: StepSummary) -> str | None:
    """Why a longer time would not show that the program became slower."""
    if then.time_us is None or now.time_us is None:
        return f"the {'earlier' if then.time_us is None else 'new'} step has no time"
    if then.gpu != now.gpu:
        return f"the earlier step is for another card, {then.gpu}"
    if then.evidence != now.evidence:
        return f"one is {then.evidence} and the other {now.evidence}"
    return "the earlier step has more work of unknown time" if then.untimed > now.untimed else None


def why_peaks_differ_anyway(then: StepSummary, now: StepSummary) -> str | None:
    if then.peak_bytes is None or now.peak_bytes is None:
        return f"the {'earlier' if then.peak_bytes is None else 'new'} step was not watched in full"
    is_vaguer = then.peak_is_lower_bound and not now.peak_is_lower_bound
    return "the earlier peak is only a lower bound" if is_vaguer else None


def not_compared(then: StepSummary, now: StepSummary) -> Iterator[str]:
    reasons = {"times": why_times_differ_anyway(then, now), "peaks": why_peaks_differ_anyway(then, now)}
    return (f"the steps' {what} were not compared: {why}" for what, why in reasons.items() if why)


def has_shrunk(then: StepSummary, now: StepSummary) -> bool:
    """In time or in memory, so that a cost which stayed the same is a larger share of it."""
    pairs = ((then.gpu_us, now.gpu_us), (then.peak_bytes, now.peak_bytes))
    return any(before and after and after < before for before, after in pairs)


def lines_of(step: WholeStep) -> dict[str, StepPart]:
    """By a digest of their text, which a move or another file name leaves alone. Equal lines add up."""
    leaves = (line for file in step.by_line.children for line in file.children or (file,))
    alike = grouped(leaves, lambda part: digest((part.line and part.line.code or part.name).strip())[:12])
    return {key: StepPart(_figures(parts), parts[0].name, parts[0].line) for key, parts in alike.items()}


def modules_of(step: WholeStep) -> dict[str, StepPart]:
    """By their path, with numbered layers together as `layers.*`."""

    def walk(part: Part, path: tuple[str, ...]) -> Iterator[tuple[str, Part, list[Part]]]:
        for child in (child for child in part.children if child.children):
            own = (*path, "*" if child.name.isdecimal() else child.name)
            yield ".".join(own), child, [inner for inner in child.children if inner.children]
            yield from walk(child, own)

    modules = {}
    for name, alike in grouped(walk(step.by_module, ()), lambda each: each[0]).items():
        inside = [inner for _, _, children in alike for inner in children]
        modules[name] = StepPart(_figures([part for _, part, _ in alike], without=inside), name)
    return modules


def phases_of(step: WholeStep) -> dict[str, StepPart]:
    """Each with its share of a step's time, and its own peak."""
    figures = {
        p.name: PartFigures(p.per_step * (p.time_us or 0), p.peak_bytes or 0) for p in step.phase_totals
    }
    return {name: StepPart(own, name) for name, own in figures.items()}


def compare_parts(old: Mapping[str, StepPart], new: Mapping[str, StepPart]) -> list[PartChange]:
    """The largest change first. A part that was renamed or reworded is known by its figures or its place."""
    pairs = [PartChange(old[key], new[key]) for key in old if key in new]
    gone = [part for key, part in old.items() if key not in new]
    added = [part for key, part in new.items() if key not in old]
    for is_same in (_same_figures, _same_place):
        for part in tuple(added):
            if earlier := next((each for each in gone if is_same(each, part)), None):
                pairs.append(PartChange(earlier, part))
                gone.remove(earlier)
                added.remove(part)
    pairs += [*(PartChange(part, None) for part in gone), *(PartChange(None, part) for part in added)]
    totals = [[sum(part.figures[at] for part in side.values()) for side in (old, new)] for at in (0, 1)]
    whole = PartFigures(max(totals[0]), round(max(totals[1])))
    listed = (pair for pair in pairs if _weight(pair.growth, whole) >= _LEAST_SHARE)
    return sorted(listed, key=lambda pair: -_weight(pair.growth, whole))


def _same_figures(one: StepPart, other: StepPart) -> bool:
    return all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(one.figures, other.figures, strict=True))


def _same_place(one: StepPart, other: StepPart) -> bool:
    return bool(one.line and other.line and one.line.brief == other.line.brief)


def _figures(parts: Iterable[Part], without: Iterable[Part] = ()) -> PartFigures:
    signed = [*((1, part) for part in parts), *((-1, part) for part in without)]
    time_us = sum(sign * (part.time_us or 0) for sign, part in signed)
    return PartFigures(max(round(time_us, 1), 0.0), sum(sign * part.memory_bytes for sign, part in signed))


def _weight(part: PartFigures, whole: PartFigures) -> float:
    """Its larger share, of the time or of the peak. What is tiny in itself weighs nothing."""
    figures = zip(part, whole, _LEAST, strict=True)
    return max((abs(own) / (total or 1) for own, total, least in figures if abs(own) >= least), default=0)
