"""A verification in short: its method, its table and what follows from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from kernlint.model.verification import Measure, VariantRow, Verification
from kernlint.report.style import padded
from kernlint.text import format_bytes, format_time, plural, printable

_COLOURS = {
    "better": "32",
    "worse": "31",
    "different": "1;31",
    "unsafe": "1;31",
    "inconclusive": "33",
    "not applied": "33",
}
_BY_WALL_TIME = " by wall time"
_LONGEST_TITLE = 56


def describe_method(result: Verification) -> str:
    if result.evidence == "estimated":
        return "each variant's code was generated with no GPU, and its cost predicted; nothing ran"
    parts = []
    if any(variant.method == "paired" for variant in result.variants):
        parts.append("variants took turns with the baseline step by step, in one process")
    if result.timed_steps:
        steps = plural(result.timed_steps, "step")
        parts.append(f"fresh processes timed {steps} after step {result.skipped_steps}")
    parts.append(f"brackets hold {result.confidence:.0%} intervals")
    if result.starts and result.seconds:
        took = f"{plural(result.starts, 'start')} of the program in {result.seconds:.0f} s"
        waited = result.seconds_waited
        parts.append(took + f", {waited:.0f} s of it waiting for the GPU" * (waited > 1))
    return "; ".join(parts)


def judged_by_wall_time(variant: VariantRow) -> bool:
    """A result with no `by_wall_time` shows it by a verdict that is not GPU time's own."""
    gpu = variant.gpu_time_us
    return bool(
        gpu and gpu.ratio and (variant.by_wall_time or gpu.verdict not in (None, variant.time_verdict))
    )


def table(result: Verification, colour: bool) -> list[str]:
    if len(result.variants) == 1:
        return []
    clocks = {"GPU time": "gpu_time_us"} if result.baseline.gpu_time_us else {}
    if not clocks or any(judged_by_wall_time(each) or each.wall_retimed for each in result.variants):
        clocks["wall time"] = "wall_time_us"
    last = "results" if result.evidence == "measured" else "evidence"
    rows = [["", "variant", *clocks, "", "peak memory", "", last]]
    for variant, title in zip(result.variants, _short_titles(result.variants), strict=True):
        times = [_cell(getattr(variant, name), format_time) for name in clocks.values()]
        verdicts: list[str] = [variant.time_verdict or "", variant.memory_verdict or ""]
        if variant.status not in ("measured", "estimated", "not applied"):
            times[0] = variant.status if variant.status != "unfinished" else times[0] or variant.status
            verdicts = verdicts if variant.status == "same code" else ["", ""]
        elif variant.confirmation and variant.confirmation.holds is False:
            verdicts[0] = "not confirmed"
        elif judged_by_wall_time(variant):
            verdicts[0] += _BY_WALL_TIME
        checked: str = variant.numerics.verdict if variant.numerics and variant.kind != "baseline" else ""
        checked = "estimated" if variant.method == "estimated" else checked
        checked = "unsafe" if variant.unsafe and checked != "different" else checked
        memory = _cell(variant.peak_bytes, format_bytes)
        rows.append([variant.id, title, *times, verdicts[0], memory, verdicts[1], checked])
    lines = padded([[*map(printable, row)] for row in rows], left=range(len(rows[0])))
    return ["  ".join(map(_coloured, row) if colour else row).rstrip() for row in lines]


def conclusion(result: Verification) -> Iterator[str]:
    if result.stopped:
        why = "The budget ran out" if result.stopped == "budget" else "Interrupted"
        yield f"{why} before all runs were made. Add --resume to the same command to go on."
    for variant in result.variants:
        if variant.numerics and variant.numerics.verdict == "different":
            yield f"{variant.id} changes the program's results."
        elif variant.unsafe:
            yield f"{variant.id} is not safe, so it was not chosen: {variant.unsafe}."
    if best := result.best_variant:
        yield f"Best: {best.id}, {best.title}."
        yield from _gains_lost_on_the_host([v for v in result.variants if v.wall_retimed and v is not best])
    elif not result.stopped and any(v.kind not in ("baseline", "against") for v in result.variants):
        yield f"No setting {'was shown' if result.evidence == 'measured' else 'is predicted'} to be a gain."
        yield from _gains_lost_on_the_host(result.variants)
    yield from remarks(result)
    fresh = (variant for variant in result.variants if variant.method == "fresh" and variant.runs)
    if not result.stopped and any(variant.time_verdict == "inconclusive" for variant in fresh):
        yield f"For narrower intervals, add --resume --rounds {max(5, 2 * result.rounds)}."


def _gains_lost_on_the_host(variants: Sequence[VariantRow]) -> Iterator[str]:
    for variant in variants:
        gpu, wall = variant.gpu_time_us, variant.wall_time_us
        if variant.kind == "against" or not (gpu and gpu.verdict == "better" and wall and wall.ratio):
            continue
        if gpu.ratio and wall.verdict != "better" and wall.ratio.value > (1 + gpu.ratio.value) / 2:
            yield (
                f"{variant.id} changes GPU time by {signed(gpu.ratio.value)} and wall time by "
                f"{signed(wall.ratio.value)}: it pays only on a host that keeps up."
            )


def remarks(result: Verification) -> Iterator[str]:
    """What to know before taking the best variant."""
    best, peak = result.best_variant, result.baseline.peak_bytes
    if result.max_memory and peak and peak.estimate.value > result.max_memory:
        fits = "That variant does" if best else "Nor does any variant that was tried"
        yield f"The program as it is does not fit in {format_bytes(result.max_memory)}. {fits}."
    if best is None:
        return
    clock = best.wall_time_us if judged_by_wall_time(best) else best.gpu_time_us or best.wall_time_us
    time, memory = clock and clock.ratio, best.peak_bytes and best.peak_bytes.ratio
    if "worse" in (best.time_verdict, best.memory_verdict) and time and memory:
        yield f"It is a trade: {signed(time.value)} time for {signed(memory.value)} memory."
    elif result.gain_caveat:
        yield result.gain_caveat
    yield from (f"Condition: {condition.removeprefix(f'{best.title}: ')}" for condition in best.conditions)
    if result.evidence == "estimated":
        yield "All figures are estimated. Without --gpu, on a machine that has one, verify measures them."
    elif best.method == "paired" and not best.confirmation:
        yield "It has not been confirmed in a fresh process, and its results were not checked."
    elif best.numerics and best.numerics.verdict == "not checked":
        yield "Its results were not checked against the baseline's."


def signed(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if ratio < 10 else f"x{ratio:.3g}"


def _short_titles(variants: Sequence[VariantRow]) -> list[str]:
    """One that builds on another names only what it adds. Two are never cut to the same."""
    parts = {variant.id: variant.title.split(", ") for variant in variants}
    whole = [
        f"{v.builds_on} + {', '.join(part for part in parts[v.id] if part not in parts[v.builds_on])}"
        if v.builds_on in parts
        else v.title
        for v in variants
    ]
    cut = [title if len(title) <= _LONGEST_TITLE else f"{title[: _LONGEST_TITLE - 3]}..." for title in whole]
    counts = Counter(cut)
    return [short if counts[short] == 1 else title for short, title in zip(cut, whole, strict=True)]


def _cell(quantity: Measure | None, show: Callable[[float | None], str]) -> str:
    if quantity is None:
        return ""
    change = f" ({signed(quantity.ratio.value)})" if quantity.ratio else ""
    return show(quantity.estimate.value) + change


def _coloured(cell: str) -> str:
    text = cell.rstrip()
    code = _COLOURS.get(text.removesuffix(_BY_WALL_TIME))
    return cell.replace(text, f"\x1b[{code}m{text}\x1b[0m") if code else cell
