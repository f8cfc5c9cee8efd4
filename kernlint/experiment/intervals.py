"""Confidence intervals. Values are compared as logarithms, since noise scales with them."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence

from kernlint.model.verification import Interval

CONFIDENCE = 0.99
_LARGEST_LOG = 50.0
_FEWEST_PAIRS = 4
_PAIRS_FOR_ONE_TRIMMED = 6


def estimate(samples: Sequence[float]) -> Interval:
    """The geometric mean and its interval."""
    if len(set(samples)) == 1:
        bound = samples[0] if len(samples) > 1 else None
        return Interval(samples[0], bound, bound)
    logs = [math.log(sample) for sample in samples]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    return _interval(statistics.fmean(logs), error * t_quantile(len(logs) - 1))


def ratio(samples: Sequence[float], baseline: Sequence[float]) -> Interval:
    """Welch's interval for the ratio of two geometric means."""
    groups = [[math.log(sample) for sample in group] for group in (samples, baseline)]
    centre = statistics.fmean(groups[0]) - statistics.fmean(groups[1])
    if min(map(len, groups)) < 2:
        return Interval(math.exp(centre))
    shares = [(statistics.variance(group) / len(group), len(group) - 1) for group in groups]
    variance = sum(share for share, _ in shares)
    if variance == 0:
        return _interval(centre, 0)
    freedom = 1 / sum((share / variance) ** 2 / degrees for share, degrees in shares)
    return _interval(centre, math.sqrt(variance) * t_quantile(max(1, math.floor(freedom + 1e-9))))


def paired_ratio(
    samples: Sequence[float], controls: Sequence[float], size_gaps: Sequence[float] | None = None
) -> Interval:
    """Yuen's interval for the trimmed mean of the pairs' ratios, so that one hiccup of the host is no matter.

    `size_gaps` are the logarithms of the ratios of their batches' sizes. What those explain is taken out.
    """
    gaps = [math.log(sample / control) for sample, control in zip(samples, controls, strict=True)]
    count, widening, fitted = len(gaps), 1.0, 0
    if size_gaps and any(size_gaps):
        if count < 2 or not (spread := statistics.pvariance(size_gaps)):
            return Interval(math.exp(statistics.median(gaps)))
        slope = statistics.linear_regression(size_gaps, gaps).slope
        gaps = [gap - slope * size for gap, size in zip(gaps, size_gaps, strict=True)]
        widening, fitted = math.sqrt(1 + statistics.fmean(size_gaps) ** 2 / spread), 1
    if count < _FEWEST_PAIRS + fitted:
        return Interval(math.exp(statistics.median(gaps)))
    trim = count // _PAIRS_FOR_ONE_TRIMMED
    kept = sorted(gaps)[trim : count - trim]
    winsorized = [kept[0]] * trim + kept + [kept[-1]] * trim
    freedom = len(kept) - 1 - fitted
    error = math.sqrt(statistics.variance(winsorized) * (count - 1) / (len(kept) * freedom))
    return _interval(statistics.fmean(kept), error * widening * t_quantile(freedom))


@functools.cache
def t_quantile(degrees: int) -> float:
    """The t that holds CONFIDENCE of Student's distribution between -t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_mass(angle, degrees) < CONFIDENCE else (low, angle)
    return math.sqrt(degrees) * math.tan(high)


def _t_mass(angle: float, degrees: int) -> float:
    """The mass within sqrt(degrees) * tan(angle), by the finite series for whole degrees of freedom."""
    odd = degrees % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return 2 / math.pi * (angle + total) if odd else total


def _interval(centre: float, half_width: float) -> Interval:
    half_width = min(half_width, _LARGEST_LOG)
    return Interval(math.exp(centre), math.exp(centre - half_width), math.exp(centre + half_width))
