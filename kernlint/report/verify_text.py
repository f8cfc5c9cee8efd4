"""A verification as text for a terminal."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Callable, Iterator, Sequence

from kernlint.model.config import SPILL_THRESHOLD_WORDS
from kernlint.model.verification import Interval, KernelRow, Measure, Variant, Verification
from kernlint.text import format_bytes, format_time, plural, printable, short_name

_WIDTH = 110
_LABEL_WIDTH = 13
_MOST_KERNELS = 4
_KEEP_TOGETHER = "\N{NO-BREAK SPACE}"
_COLOURS = {"better": "32", "worse": "31", "different": "1;31", "inconclusive": "33", "not applied": "33"}

Format = Callable[[float | None], str]


def render_verification(result: Verification, saved_as: str, colour: bool = False) -> str:
    """`saved_as` is where the JSON result lies, for the command that applies it."""
    sections = [
        _heading(result),
        *(_details(variant, result) for variant in result.variants if variant.compile_seconds or variant.log),
        [line for note in result.notes for line in _wrapped(f"note: {note}", "")],
        _table(result, colour),
        _conclusion(result, saved_as),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _heading(result: Verification) -> list[str]:
    lines = [printable(f"verify: {shlex.join(result.command)}")]
    if result.step is None:
        return lines
    machine = [result.gpu_name or "CPU", f"torch {result.baseline.torch_version}"]
    if result.ranks and result.ranks > 1:
        machine.append(f"the worst of {result.ranks} ranks")
    lines += [*_field("measured on", ", ".join(machine)), *_field("a step", result.step)]
    if not any(variant.runs for variant in result.variants):
        return lines
    return [
        *lines,
        *_field(
            "method",
            f"{plural(result.rounds, 'round')} of fresh processes, each timing "
            f"{plural(result.timed_steps or 0, 'step')} after step {result.skipped_steps}; "
            f"brackets hold {result.confidence:.0%} intervals over the processes",
        ),
    ]


def _details(variant: Variant, result: Verification) -> list[str]:
    lines = _wrapped(f"{variant.id}: {variant.title}", "")
    if variant.kind != "baseline":
        lines += _field("effect", describe_effect(variant, result))
    if variant.detail:
        lines += _field(variant.status if variant.status != "measured" else "note", variant.detail)
    if variant.log and variant.status != "not applied":
        lines.append(printable(f"  {'output':{_LABEL_WIDTH}} {variant.log}"))
    quantities: list[tuple[str, Measure | None, Format]] = [
        ("GPU time", variant.gpu_time_us, format_time),
        ("kernel time", variant.kernel_time_us, format_time),
        ("wall time", variant.wall_time_us, format_time),
        ("peak memory" if result.gpu_name else "peak RSS", variant.peak_bytes, format_bytes),
    ]
    for label, quantity, show in quantities:
        if quantity:
            change = f"  {percent(quantity.ratio)}" if quantity.ratio else ""
            lines += _field(label, f"{span(quantity.estimate, show):34}{change}".rstrip())
    if variant.compile_seconds:
        lines += _field("compile time", format_time(variant.compile_seconds * 1e6))
    if variant.numerics:
        lines += _field("results", describe_results(variant))
    if variant.kind == "baseline":
        findings = [("finding", finding) for finding in variant.findings or ()]
    else:
        findings = [("gone", finding) for finding in variant.findings_gone]
        findings += [("new", finding) for finding in variant.findings_new]
    for label, finding in findings:
        lines += _field(label, f"{finding.severity}[{finding.rule}]: {finding.message}")
    if variant.code_changed is not False:
        lines += _kernels(variant, result.baseline)
    return lines


def describe_effect(variant: Variant, result: Verification) -> str:
    parts = []
    if variant.took_effect is not None:
        parts.append("the setting took effect" if variant.took_effect else "the setting did not take effect")
    if variant.code_changed is not None:
        parts.append(
            "the generated code changed" if variant.code_changed else "the generated code is the same"
        )
    if variant.torch_version not in (None, result.baseline.torch_version):
        parts.append(f"torch {variant.torch_version}")
    return "; ".join(parts)


def describe_results(variant: Variant) -> str:
    assert variant.numerics
    numerics = variant.numerics
    if variant.kind == "baseline" and numerics.repeatable is not None:
        return numerics.detail
    repeats = {
        True: ". Its own runs agree bit for bit",
        False: ". Its own runs differ in some bits",
        None: "",
    }
    return f"{numerics.verdict}: {numerics.detail}{repeats[numerics.repeatable]}"


def _kernels(variant: Variant, baseline: Variant) -> Iterator[str]:
    """Those that spill or are flagged, here or in the baseline. Failing any, the costliest."""
    known = [kernel for kernel in variant.kernels if kernel.registers is not None]
    if not known:
        return
    spilling = sum(map(spills, known))
    yield from _field("spills", f"{spilling or 'none'} of {plural(len(known), 'kernel')}")
    suspects = {kernel.name for kernel in baseline.kernels if kernel.flagged or spills(kernel)}
    shown = [kernel for kernel in known if kernel.flagged or spills(kernel) or kernel.name in suspects]
    for kernel in sorted(shown, key=lambda kernel: not spills(kernel))[:_MOST_KERNELS] or known[:1]:
        blocks = [f"{name}={size}" for name, size in (kernel.blocks or {}).items() if name != "NUM_STAGES"]
        figures = [
            " ".join([*blocks, f"num_warps={kernel.num_warps}"]),
            f"{kernel.registers} registers",
            f"{'unknown' if kernel.spill_words is None else kernel.spill_words} words spilled",
        ]
        if kernel.time_us:
            figures.append(span(kernel.time_us, format_time).replace(" ", _KEEP_TOGETHER))
        yield printable(f"  {'kernel':{_LABEL_WIDTH}} {short_name(kernel.name)}")
        yield from _field("", ", ".join(figures))


def spills(kernel: KernelRow) -> bool:
    return (kernel.spill_words or 0) > SPILL_THRESHOLD_WORDS


def _table(result: Verification, colour: bool) -> list[str]:
    if len(result.variants) == 1:
        return []
    on_gpu = result.baseline.gpu_time_us is not None
    rows = [["", "variant", "GPU time" if on_gpu else "wall time", "", "peak memory", "", "results"]]
    for variant in result.variants:
        time = variant.gpu_time_us if on_gpu else variant.wall_time_us
        failed = variant.status not in ("measured", "same code", "not applied") and not time
        verdicts: list[str] = [variant.time_verdict or "", variant.memory_verdict or ""]
        if time and time.ratio and time.verdict not in (None, variant.time_verdict):
            verdicts[0] += " by wall time"
        rows.append(
            [
                variant.id,
                _shortened(variant.title),
                _cell(time, format_time) if variant.status == "measured" or time else variant.status,
                "" if failed else verdicts[0],
                _cell(variant.peak_bytes, format_bytes),
                "" if failed else verdicts[1],
                variant.numerics.verdict if variant.numerics and variant.kind != "baseline" else "",
            ]
        )
        if variant.status == "not applied":
            rows[-1][2] = ""
    return list(_aligned([[printable(cell) for cell in row] for row in rows], colour))


def _aligned(rows: Sequence[Sequence[str]], colour: bool) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for cell, width in zip(row, widths, strict=True):
            code = _COLOURS.get(cell.removesuffix(" by wall time")) if colour else None
            cells.append((f"\x1b[{code}m{cell}\x1b[0m" if code else cell) + " " * (width - len(cell)))
        yield "  ".join(cells).rstrip()


def _conclusion(result: Verification, saved_as: str) -> list[str]:
    lines = []
    if result.stopped:
        why = "The budget ran out" if result.stopped == "budget" else "Interrupted"
        lines.append(f"{why} before all runs were made. Add --resume to the same command to go on.")
    for variant in result.variants:
        if variant.numerics and variant.numerics.verdict == "different":
            lines.append(f"{variant.id} changes the program's results.")
    if best := result.best_variant:
        lines += _wrapped(f"Best: {best.id}, {best.title}.", "")
        if result.gain_caveat:
            lines += _wrapped(result.gain_caveat, "")
        if best.numerics and best.numerics.verdict == "not checked":
            lines.append("Its results were not checked against the baseline's.")
        lines.append(f"Apply it with: kernlint fix --from {shlex.quote(saved_as)} --write YOUR_SCRIPT.py")
    elif not result.stopped and any(
        variant.kind not in ("baseline", "against") for variant in result.variants
    ):
        lines.append("No setting was shown to be a gain.")
    if not result.stopped and any(v.runs and v.time_verdict == "inconclusive" for v in result.variants):
        lines.append(f"For narrower intervals, add --resume --rounds {max(5, 2 * result.rounds)}.")
    return [printable(line) for line in lines]


def _cell(quantity: Measure | None, show: Format) -> str:
    if quantity is None:
        return ""
    change = f" ({signed(quantity.ratio.value)})" if quantity.ratio else ""
    return show(quantity.estimate.value) + change


def span(interval: Interval, show: Format) -> str:
    if interval.low is None:
        return f"{show(interval.value)} (one run)"
    low, high = show(interval.low), show(interval.high)
    return show(interval.value) + ("" if low == high else f" [{low}, {high}]")


def percent(ratio: Interval) -> str:
    if ratio.low is None or ratio.high is None or ratio.low == ratio.high:
        return signed(ratio.value)
    return f"{signed(ratio.value)} [{signed(ratio.low)}, {signed(ratio.high)}]"


def signed(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if ratio < 10 else f"x{ratio:.3g}"


def _shortened(title: str, most: int = 44) -> str:
    return title if len(title) <= most else f"{title[: most - 3]}..."


def _field(label: str, text: str) -> list[str]:
    return _wrapped(text, f"  {label:{_LABEL_WIDTH}} ")


def _wrapped(text: str, lead: str) -> list[str]:
    lines = textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * (len(lead) or 2),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_KEEP_TOGETHER, " ") for line in lines]
