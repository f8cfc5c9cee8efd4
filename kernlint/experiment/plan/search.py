"""Which values to capture next. It is pure: the loads so far go in, and one round's values come out.

A load is the share of the card that a value needs, or None where the program failed.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from kernlint.experiment.plan.axis import Axis, AxisValue

Loads = Mapping[AxisValue, float | None]
_WIDTH = 3  # captures a round
_CLOSE = 1.01  # ends a search that three rounds have not made exact
_JUMP = 1.05  # a load that scatter does not explain
_NEAR = 1.125  # a limit of the program's own is sought to within this


def next_values(axis: Axis, loads: Loads) -> list[AxisValue]:
    """Empty once the largest value that fits has been captured, and the next one too."""
    if not axis.is_searched:
        return [value for value in axis.values if value not in loads]
    if not loads:
        return _spread(axis.values)
    if all(load is None for load in loads.values()):
        return [value for value in axis.values[:1] if value not in loads]
    best, untried = largest(loads), [value for value in _undecided(axis, loads) if value not in loads]
    if not untried:
        return []
    guess = predicted(axis, loads)
    at = bisect_left(untried, guess) if guess else -1
    aimed = untried[max(at, 0) : at + 2] or untried[-1:]
    failed = [value for value, load in loads.items() if load is None and (not best or value > best)]
    if len(failed) >= _WIDTH and best and min(failed).size <= _NEAR * best.size:
        return []
    if failed:
        # The program has a limit of its own, or takes only multiples of some number. Round values find both.
        below = [value for value in untried if value < min(failed) and (not guess or value <= guess)]
        below = sorted(below, key=lambda value: (_roundness(value), value), reverse=True)[:_WIDTH]
        return sorted({*below, *(aimed if len(failed) == 1 else ())})
    over = _first_over(loads)
    if best and over and len(loads) > 2 * _WIDTH and over.size <= _CLOSE * best.size:
        return []
    return sorted({*aimed, *([_fallback(untried, aimed, loads)] if len(loads) > _WIDTH else ())})


def _fallback(untried: Sequence[AxisValue], aimed: Sequence[AxisValue], loads: Loads) -> AxisValue:
    """From the third round on, in case the curve misleads again."""
    best, over = largest(loads), _first_over(loads)
    if over and (len(loads) > 3 * _WIDTH or (loads[over] or 0) > _JUMP):
        return untried[len(untried) // 2]
    # Fragmentation scatters the loads about the curve, so the answer is closed in from the open side.
    if over and (not best or over.size / aimed[0].size < aimed[0].size / max(best.size, 1)):
        return next(value for value in untried if _CLOSE * value.size >= aimed[0].size)
    return [value for value in untried if value.size <= _CLOSE * aimed[-1].size][-1]


def around(axis: Axis, value: AxisValue | None) -> list[AxisValue]:
    """A first round for a program that should fit at `value`, and perhaps at twice that."""
    values = axis.values
    first = value or values[0]
    doubled = values[min(bisect_left(values, (2 * first.size,)), len(values) - 1)]
    return sorted({first, doubled}) if axis.is_searched else [each for each in values if each >= first]


def largest(loads: Loads) -> AxisValue | None:
    """That fits, below the smallest that does not."""
    over = _first_over(loads)
    return max((v for v, load in loads.items() if load is not None and (not over or v < over)), default=None)


def predicted(axis: Axis, loads: Loads) -> AxisValue | None:
    """The largest value that should fit, by the curve through the captures nearest to a full card."""
    best = largest(loads)
    known = {value.size: load for value, load in loads.items() if load is not None}
    if len(known) < 2:  # in proportion, which errs on the safe side
        known |= {0: 0}
    near = best.size if best else min(known)
    return next(
        iter(reversed([v for v in _undecided(axis, loads) if on_curve(known, v.size, near) <= 1])), best
    )


def on_curve(known: Mapping[float, float], size: float, near: float) -> float:
    """By the two known sizes around `near` and their closer neighbour, since attention grows as a square.

    A peak that is flat at first, as an optimizer's, would bend that curve, so a flat part is left out.
    """
    sizes = sorted(known)
    at = min(max(bisect_left(sizes, near + 1e-9) - 1, 0), max(len(sizes) - 2, 0))
    if len(sizes) < 2:
        return known[sizes[0]]
    low, high = sizes[at : at + 2]

    def slope(first: float, second: float) -> float:
        return (known[second] - known[first]) / (second - first)

    others = [each for each in sizes[max(at - 1, 0) : at + 3] if each not in (low, high)]
    third = min(others, key=lambda each: abs(each - near), default=None)
    bend = 0.0 if third is None else (slope(high, third) - slope(low, high)) / (third - low)
    if bend < 0 or (third is not None and third < low and slope(third, low) < bend * (third + low) * 0.9):
        bend = 0
    return known[low] + (size - low) * (slope(low, high) + bend * (size - high))


def _undecided(axis: Axis, loads: Loads) -> list[AxisValue]:
    """Those between the largest that fits and the smallest that does not."""
    best = largest(loads)
    over = _first_over(loads)
    return [value for value in axis.values if (not best or value > best) and (not over or value < over)]


def _first_over(loads: Loads) -> AxisValue | None:
    return min((value for value, load in loads.items() if load is not None and load > 1), default=None)


def _spread(values: Sequence[AxisValue]) -> list[AxisValue]:
    """Powers of two, which most programs take, evenly apart on a logarithmic scale."""
    low, high = (math.log2(max(value.size, 1)) for value in (values[0], values[-1]))
    shares = [(at + 1) / (_WIDTH + 1) for at in range(_WIDTH)]
    places = {bisect_left(values, (2 ** round(low + share * (high - low)),)) for share in shares}
    if len(places) < _WIDTH or max(places) >= len(values):  # a narrow range
        thirds = (
            values[len(values) * at // _WIDTH : len(values) * (at + 1) // _WIDTH] for at in range(_WIDTH)
        )
        return [max(third, key=_roundness) for third in thirds]
    return [values[at] for at in sorted(places)]


def _roundness(value: AxisValue) -> int:
    return int(value.size) & -int(value.size)
