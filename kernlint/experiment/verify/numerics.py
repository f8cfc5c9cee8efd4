"""Holding a variant's outputs and gradients against the baseline's."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernlint.experiment.runs import CompiledCall, Run, TensorSummary
from kernlint.model.verification import Numerics
from kernlint.text import format_shape, plural

# Of a tensor's norm: some units in the last place, as fusing or reordering in that type may cost.
_TOLERANCE = {"float64": 1e-9, "float32": 1e-4, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 3e-2}
_FLOAT8_TOLERANCE = 0.15
_NOISE_FACTOR = 4
_REFERENCE_FACTOR = 3  # how many times as far from a reference as the baseline a variant may be
_NEGLIGIBLE_GRADIENT = 0.25

Tensors = Sequence[TensorSummary]


class Reference(NamedTuple):
    """A run of the baseline that shows how much of its results is rounding."""

    run: Run
    words: str  # as they follow "a run"


class _Gap(NamedTuple):
    call: int
    kind: str
    tensor: TensorSummary
    error: float
    input_error: float
    same_bits: bool


class _Comparison(NamedTuple):
    gaps: list[_Gap]
    obstacle: str | None  # why the calls from here on cannot be compared


def check(run: Run, baseline: Sequence[Run], reference: Reference | None = None) -> Numerics:
    """Compare `run` with the first of `baseline`. The others show the baseline's own noise."""
    if [rank.rank for rank in run.ranks] != [rank.rank for rank in baseline[0].ranks]:
        return Numerics("not checked", "the runs have different ranks")
    verdicts = []
    for at, rank in enumerate(run.ranks):
        first, *repeats = (other.ranks[at].calls for other in baseline if at < len(other.ranks))
        verdict = _check_rank(rank.calls, first, repeats, reference, at)
        if len(run.ranks) > 1 and verdict.verdict in ("different", "not checked"):
            verdict = replace(verdict, detail=f"rank {rank.rank}: {verdict.detail}")
        verdicts.append(verdict)
    order = ("identical", "within tolerance", "not checked", "different")
    return max(verdicts, key=lambda verdict: (order.index(verdict.verdict), verdict.error or 0))


def is_in_doubt(verdict: Numerics) -> bool:
    """Whether it is over its limit by a finite amount, which more runs of the baseline might explain."""
    return verdict.error is not None and verdict.limit is not None and verdict.error > verdict.limit


def can_refer_to(reference: Run, baseline: Run) -> bool:
    ours, theirs = ([list(map(_shapes, rank.calls)) for rank in run.ranks] for run in (reference, baseline))
    return ours == theirs


def own_noise(runs: Sequence[Run]) -> Numerics | None:
    """How far the baseline's runs are from one another."""
    if not (comparisons := _with_the_first(runs)):
        return None
    if (same := repeatable(runs)) is None:
        obstacle = next((comparison.obstacle for comparison in comparisons if comparison.obstacle), None)
        return Numerics("not checked", obstacle or "no compiled function returned a tensor")
    if same:
        return Numerics("identical", "its runs agree bit for bit", 0.0, repeatable=True)
    error = max((gap.error for c in comparisons for gap in c.gaps if math.isfinite(gap.error)), default=0.0)
    return Numerics("within tolerance", f"its runs differ by up to {error:.1e}", error, repeatable=False)


def repeatable(runs: Sequence[Run]) -> bool | None:
    """Whether runs with the same inputs give the same bits. None if that was not seen."""
    comparisons = _with_the_first(runs)
    if any(not gap.same_bits for comparison in comparisons for gap in comparison.gaps):
        return False
    return True if comparisons and all(c.gaps and not c.obstacle for c in comparisons) else None


def _with_the_first(runs: Sequence[Run]) -> list[_Comparison]:
    pairs = [pair for run in runs[1:] for pair in zip(run.ranks, runs[0].ranks, strict=False)]
    return [_compare(ours.calls, theirs.calls) for ours, theirs in pairs]


def _check_rank(
    calls: Sequence[CompiledCall],
    baseline: Sequence[CompiledCall],
    repeats: list[tuple[CompiledCall, ...]],
    reference: Reference | None,
    rank: int,
) -> Numerics:
    gaps, obstacle = _compare(calls, baseline)
    if not gaps:
        return Numerics("not checked", obstacle or "no compiled function returned a tensor")
    noise = [0.0] * len(gaps)
    for repeat in repeats:
        for at, gap in enumerate(_compare(repeat, baseline).gaps[: len(gaps)]):
            noise[at] = max(noise[at], gap.error)
    tolerance = _tolerance(baseline)
    limits = [
        min(max(tolerance, _NOISE_FACTOR * max(own, gap.input_error)), 1e6)
        for gap, own in zip(gaps, noise, strict=True)
    ]
    exact = reference.run.ranks[rank].calls if reference else baseline
    ours, theirs = _all_errors(calls, exact, baseline), _all_errors(baseline, exact, baseline)
    rounded = [ours[at] <= _REFERENCE_FACTOR * theirs[at] < math.inf for at in range(len(gaps))]
    excesses = [gap.error / limit for gap, limit in zip(gaps, limits, strict=True)]
    at = max(range(len(gaps)), key=lambda at: (excesses[at] > 1 and not rounded[at], excesses[at]))
    worst, limit = gaps[at], limits[at]
    tensor = (
        f"the {worst.tensor.dtype} {worst.kind} ({format_shape(worst.tensor.shape)}) of call {worst.call + 1}"
    )
    if math.isinf(worst.error):
        return Numerics("different", f"{tensor} has NaNs, infinities or values where the baseline has none")
    said = f"{tensor} differs by {worst.error:.1e}; the limit is {limit:.1e}"
    if worst.error > limit:
        if reference:
            said += (
                f". From a run {reference.words} it is {ours[at]:.1e} away, and the baseline {theirs[at]:.1e}"
            )
        if rounded[at]:
            said += ": rounding decides that much of it"
            return Numerics("within tolerance", said, worst.error, worst.error)
        if not repeats:
            said += ", but one baseline run does not show its own noise"
        return Numerics("different" if repeats else "not checked", said, worst.error, limit)
    if obstacle := obstacle or _says_nothing(gaps):
        return Numerics("not checked", obstacle)
    gradients = sum(gap.kind == "gradient" for gap in gaps)
    counts = f"{plural(len(gaps) - gradients, 'output')} and {plural(gradients, 'gradient')}"
    if all(gap.same_bits for gap in gaps):
        return Numerics("identical", f"{counts} agree bit for bit", 0.0, limit)
    return Numerics("within tolerance", f"of {counts}, at worst {said}", worst.error, limit)


def _says_nothing(gaps: list[_Gap]) -> str | None:
    """Zeros and NaNs agree whatever the kernel does."""
    kind = "gradient" if any(gap.kind == "gradient" for gap in gaps) else "output"
    tensors = [gap.tensor for gap in gaps if gap.kind == kind]
    if any(any(tensor.sketch) for tensor in tensors):
        return None
    return f"every {kind} is zero" + (" or not finite" if any(t.not_finite for t in tensors) else "")


def _compare(calls: Sequence[CompiledCall], reference: Sequence[CompiledCall]) -> _Comparison:
    gaps: list[_Gap] = []
    tolerance = _tolerance(reference)
    for at, (ours, theirs) in enumerate(zip(calls, reference, strict=False)):
        if _shapes(ours) != _shapes(theirs) or (inputs := _common_inputs(ours, theirs)) is None:
            return _Comparison(gaps, f"call {at + 1} takes or gives other tensors than the baseline's")
        input_error = max(_errors(*inputs, theirs.kind), default=0.0)
        # Only an earlier result's rounding excuses an input that is not the very same.
        excused = input_error <= tolerance and not all(gap.same_bits for gap in gaps)
        if not excused and any(a.checksum != b.checksum for a, b in zip(*inputs, strict=True)):
            return _Comparison(
                gaps, f"call {at + 1} had different inputs: the program has randomness of its own"
            )
        errors = _errors(ours.results, theirs.results, theirs.kind)
        for new, old, error in zip(ours.results, theirs.results, errors, strict=True):
            gaps.append(_Gap(at, theirs.kind, old, error, input_error, new.checksum == old.checksum))
    if len(calls) != len(reference):
        return _Comparison(
            gaps, f"it made {plural(len(calls), 'compiled call')}, the baseline {len(reference)}"
        )
    return _Comparison(gaps, None)


def _shapes(call: CompiledCall) -> object:
    return call.kind, [tensor.shape for tensor in call.results]


def _common_inputs(ours: CompiledCall, theirs: CompiledCall) -> tuple[Tensors, Tensors] | None:
    """Freezing takes the weights out of a graph's inputs, and leaves the others in their order."""
    others, matched = iter(theirs.inputs), []
    for tensor in ours.inputs:
        if (match := next((other for other in others if other.shape == tensor.shape), None)) is None:
            return None
        matched.append(next((same for same in theirs.inputs if same == tensor), match))
    return ours.inputs, matched


def _all_errors(
    calls: Sequence[CompiledCall], others: Sequence[CompiledCall], baseline: Sequence[CompiledCall]
) -> list[float]:
    """Between two runs, relative to the baseline's norms, in the order of `_compare`'s gaps."""
    return [
        error
        for ours, theirs, usual in zip(calls, others, baseline, strict=False)
        if _shapes(ours) == _shapes(usual)
        for error in _errors(ours.results, theirs.results, usual.kind, usual.results)
    ]


def _errors(ours: Tensors, theirs: Tensors, kind: str, scales: Tensors | None = None) -> Iterator[float]:
    """A gradient that is zero in exact arithmetic, as a key bias's is, holds nothing but rounding.

    So a gradient's error is relative to a share of the call's median gradient where its own norm is less.
    """
    norms = [math.hypot(*tensor.sketch) for tensor in scales or theirs]
    least = _NEGLIGIBLE_GRADIENT * statistics.median(norms) if kind == "gradient" and norms else 0.0
    for new, old, norm in zip(ours, theirs, norms, strict=True):
        distance, scale = math.dist(new.sketch, old.sketch), max(norm, least)
        if new.not_finite != old.not_finite or (distance and not scale):
            yield math.inf
        else:
            yield distance and distance / scale


def _tolerance(calls: Sequence[CompiledCall]) -> float:
    """That of the narrowest type in the step: an fp32 gradient may have come through bf16."""
    types = {tensor.dtype for call in calls for tensor in (*call.inputs, *call.results)}
    types.update(name for call in calls for name in call.precision)
    known = (_FLOAT8_TOLERANCE if name.startswith("float8") else _TOLERANCE.get(name, 0) for name in types)
    return max(known, default=0) or _TOLERANCE["float64"]
