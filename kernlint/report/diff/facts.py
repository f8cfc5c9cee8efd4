"""The wording of a diff, for every format that people read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernlint.model.config import SPILL_THRESHOLD_WORDS
from kernlint.report.diff import records
from kernlint.report.diff.records import Diff, KernelChange
from kernlint.report.formats import brief_line, format_peak
from kernlint.report.records import ReportedFinding
from kernlint.report.style import Columns, TextTable
from kernlint.report.summary import graph_label, incomplete_mark
from kernlint.text import format_bytes, format_time, plural

_LONGEST_CODE = 70
_FIGURES = {
    "loads": "loads",
    "bytes_moved": "bytes moved",
    "peak_bytes": "peak memory",
    "predicted_us": "predicted time",
    "time_us": "measured time",
    "registers": "registers",
}


def arrow(old: Any, new: Any, show: Callable[[Any], str] = str) -> str:
    """`3 -> 5`, or one figure where both read the same."""
    before, after = ("unknown" if value is None else show(value) for value in (old, new))
    return before if before == after else f"{before} -> {after}"


def headline(diff: Diff) -> str:
    mark = incomplete_mark(diff.skipped)
    if diff.is_empty:
        return f"{mark}no differences" + " in what could be read" * bool(mark)
    counts = Counter(change.change for change in diff.kernels)
    kernels = [f"{count} {change}" for change, count in counts.items()]
    kernels += [f"{diff.reworded_kernels} reworded with the same figures"] * bool(diff.reworded_kernels)
    found = ", ".join(plural(len(each), f"{label} finding") for label, each in diff.findings.items() if each)
    kernels.append(f"{diff.unchanged_kernels} unchanged")
    return f"{mark}{found or 'no new findings'}{_step_figures(diff)}; kernels: {', '.join(kernels)}"


def _step_figures(diff: Diff) -> str:
    if not (diff.old.whole_step and diff.new.whole_step):
        return ""
    old, new = diff.old.totals, diff.new.totals
    time, peak = (
        arrow(old.total_us, new.total_us, format_time),
        arrow(old.peak_bytes, new.peak_bytes, format_bytes),
    )
    return f"; a step: time {time}, peak {peak}"


def step_tables(diff: Diff, most: int | None) -> Iterator[TextTable]:
    """What changed in a captured step, by line, module and phase."""
    evidence = "measured where a trace shows it" if diff.new.totals.step_us else "estimated"
    tables = (
        ("line", "By source line", diff.by_line),
        ("module", "By module, each without those inside it", diff.by_module),
        ("phase", "By phase", diff.by_phase),
    )
    for label, title, changes in tables:
        memory = "its peak" if label == "phase" else "held at the peak"
        columns: Columns = {"GPU time a step": "figure", memory: "figure", "change": "words", label: "name"}
        if label == "line":
            columns["code"] = "name"
        rows = [_step_row(change)[: len(columns)] for change in changes[:most]]
        rest = f"and {len(changes) - len(rows)} more; add --all" if len(rows) < len(changes) else None
        if rows:
            yield TextTable(f"{title} ({evidence})", columns, rows, rest)


def _step_row(change: records.StepChange) -> tuple[str, ...]:
    return (
        arrow(change.old_time_us, change.new_time_us, format_time),
        arrow(change.old_memory_bytes, change.new_memory_bytes, format_bytes),
        change.change,
        brief_line(change.line) or change.name,
        ((change.line and change.line.code) or "").strip()[:_LONGEST_CODE],
    )


def describe_side(side: records.Side) -> str:
    return ", ".join(filter(None, (f"torch {side.torch}", side.gpu)))


def caveats(diff: Diff) -> Iterator[str]:
    """What a reader must know before trusting a difference."""
    if not diff.old.complete:
        yield "OLD is incomplete, so what looks new or added may have been there already"
    if not diff.new.complete:
        yield "NEW is incomplete, so what looks removed may still be there"
    if diff.new.lacks_backward and not diff.old.lacks_backward:
        yield "NEW has a forward graph and not its backward, which may only be missing from the dump"
    if diff.old.whole_step != diff.new.whole_step and not diff.is_empty:
        whole, partial = ("OLD", "NEW") if diff.old.whole_step else ("NEW", "OLD")
        yield f"the totals of {whole} are of a whole captured step, and those of {partial} only of its graphs"
    yield from diff.not_compared
    if diff.findings["unchecked"]:
        yield "a finding that is gone is called unchecked, and not resolved, as its code may only be missing"
    for label, side in diff.sides.items():
        yield from () if diff.is_empty else _reasons(label, side.totals.unknown)


def change_remarks(change: KernelChange) -> Iterator[str]:
    """Why one side lacks a figure that the other has."""
    before, after = change.before.unknown, change.after.unknown
    if change.old and change.new:
        for label, own, other in (("old", before, after), ("new", after, before)):
            yield from _reasons(label, {name: reason for name, reason in own.items() if name not in other})


def _reasons(label: str, unknown: Mapping[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(unknown.values()):
        figures = ", ".join(_FIGURES[name] for name in _FIGURES if unknown.get(name) == reason)
        yield f"unknown in {label.upper()} ({figures}): {reason}"


def total_rows(old: records.Totals, new: records.Totals) -> list[tuple[str, str, str, str]]:
    """A label, the old figure, the new one, and the change."""
    measures: list[tuple[str, Any, Any, Callable[[Any], str]]] = [
        ("kernels", old.kernels, new.kernels, str),
        ("launches", old.launches, new.launches, str),
        ("library calls", old.library_calls, new.library_calls, str),
    ]
    if old.eager_ops is not None and new.eager_ops is not None:
        measures.append(("eager ones among them", old.eager_ops, new.eager_ops, str))
    measures.append(("bytes moved (estimated)", old.bytes_moved, new.bytes_moved, format_bytes))
    times = (
        ("GPU time (estimated)", old.predicted_us, new.predicted_us),
        ("time in kernels (measured)", old.time_us, new.time_us),
        ("GPU time a step (measured)", old.step_us, new.step_us),
        (f"a step's time ({'measured' if new.step_us else 'estimated'})", old.total_us, new.total_us),
    )
    measures += [(label, then, now, format_time) for label, then, now in times if (then, now) != (None, None)]
    rows = [
        (label, show(then), show(now), _difference(then, now, show)) for label, then, now, show in measures
    ]
    peaks = (format_peak(side.peak_bytes, side.peak_is_lower_bound) for side in (old, new))
    is_exact = not (old.peak_is_lower_bound or new.peak_is_lower_bound)
    growth = _difference(old.peak_bytes, new.peak_bytes, format_bytes) * is_exact
    return [*rows, ("peak memory (estimated)", next(peaks), next(peaks), growth)]


def _difference(old: float | None, new: float | None, show: Callable[[Any], str]) -> str:
    if old is None or new is None or old == new:
        return ""
    share = f" ({(new - old) / old:+.1%})" if old else ""
    return f"{'+' if new > old else '-'}{show(abs(new - old))}{share}"


def change_title(change: KernelChange) -> str:
    several = len(change.old) > 1 or len(change.new) > 1
    counts = f" {len(change.old)} into {len(change.new)}" if several else ""
    return f"{change.change}{counts}{', new spill' * change.new_spill}"


def change_figures(change: KernelChange) -> Iterator[str]:
    old, new = change.before, change.after
    if not change.old or not change.new:
        old = new = new if change.new else old
    yield f"launches {arrow(old.launches, new.launches)}"
    if old.loads is not None or new.loads is not None:
        yield f"loads {arrow(old.loads, new.loads)}"
    yield f"bytes {arrow(old.bytes_moved, new.bytes_moved, format_bytes)}"
    if old.registers is not None or new.registers is not None:
        yield f"registers {arrow(old.registers, new.registers)} ({' and '.join(change.evidence)})"
    if max(old.spill_words or 0, new.spill_words or 0) > SPILL_THRESHOLD_WORDS:
        yield f"spilled words {arrow(old.spill_words, new.spill_words)}"
    elif any(kernel.spills for kernel in change.new):
        yield "the rest spills"
    if old.time_us is not None or new.time_us is not None:
        yield f"time {arrow(old.time_us, new.time_us, format_time)} (measured)"
    elif old.predicted_us is not None or new.predicted_us is not None:
        yield f"time {arrow(old.predicted_us, new.predicted_us, format_time)} (estimated)"


def kernel_label(kernel: records.KernelSummary) -> str:
    limit = kernel.limited_by and f"limited by {kernel.limited_by}"
    return "; ".join(filter(None, (kernel.kind.replace("_", " "), kernel.config, limit)))


def describe_call(change: records.CallChange) -> str:
    calls = f"calls {arrow(change.old_count, change.new_count)}"
    if change.old_time_us is None or change.new_time_us is None:
        return calls
    return f"{calls}, time {arrow(change.old_time_us, change.new_time_us, format_time)} (measured)"


def describe_graph(change: records.GraphChange) -> str:
    graph = change.new or change.old
    assert graph is not None
    name = graph_label(graph)
    if change.old is None or change.new is None:
        state = "added" if change.new else "removed"
        return f"{name}: {state}, with {plural(graph.totals.kernels, 'kernel')} ({graph.location})"
    rows = total_rows(change.old.totals, change.new.totals)
    moved = (
        f"{label} {old} -> {new}" if old != new else f"{label} {difference}"
        for label, old, new, difference in rows
        if difference or old != new
    )
    then, now = change.old.calls_per_step, change.new.calls_per_step
    called = [f"calls a step {arrow(then, now, format_calls)}"] * (None not in (then, now) and then != now)
    return f"{name}: {', '.join((*called, *moved))}"


def format_calls(calls: float) -> str:
    return f"{calls:.4g}"


def is_spelt_out(finding: ReportedFinding, everything: bool) -> bool:
    """The others get one line each."""
    return finding.state in ("new", "worse") and (everything or finding.severity != "note")
