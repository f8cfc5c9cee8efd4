"""A verification as text for a terminal."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Callable, Iterator

from kernlint.model.config import SPILL_THRESHOLD_WORDS
from kernlint.model.verification import Interval, KernelRow, Measure, VariantRow, Verification
from kernlint.report.verify.summary import conclusion, describe_method, next_command, signed, table
from kernlint.text import format_bytes, format_time, plural, printable, short_name

_WIDTH = 110
_LABEL_WIDTH = 13
_MOST_KERNELS = 4
_KEEP_TOGETHER = "\N{NO-BREAK SPACE}"

Format = Callable[[float | None], str]


def render_verification(result: Verification, saved_as: str, colour: bool = False) -> str:
    """`saved_as` is where the JSON result lies, for the command that applies it."""
    sections = [
        _heading(result),
        *(_details(variant, result) for variant in result.variants if _deserves_details(variant, result)),
        [line for note in result.notes for line in _wrapped(f"note: {note}", "")],
        [line for text in result.withheld for line in _wrapped(f"withheld: {text}", "")],
        table(result, colour),
        [line for sentence in conclusion(result) for line in _wrapped(sentence, "")],
        next_command(result, saved_as),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _heading(result: Verification) -> list[str]:
    lines = [printable(f"verify: {shlex.join(result.command)}")]
    if result.step is None:
        return lines
    machine = [result.gpu_name or "CPU", f"torch {result.baseline.torch_version}"]
    if result.ranks and result.ranks > 1:
        machine.append(f"the worst of {result.ranks} ranks")
    return [
        *lines,
        *_field("measured on" if result.evidence == "measured" else "estimated for", ", ".join(machine)),
        *_field("a step", result.step),
        *_field("method", describe_method(result)),
    ]


def _deserves_details(variant: VariantRow, result: Verification) -> bool:
    """The table says all that there is to say of a proposal that lost."""
    is_proposal = variant.kind in ("remedy", "combination") and variant.method != "fresh"
    has_failed = variant.status not in ("measured", "estimated", "same code", "unfinished")
    if is_proposal and not (variant.confirmation or variant.wall_retimed or variant.id == result.best):
        return has_failed or (variant.status == "estimated" and variant.detail is not None)
    return has_failed or variant.status != "unfinished"


def _details(variant: VariantRow, result: Verification) -> list[str]:
    lines = _wrapped(f"{variant.id}: {variant.title}", "")
    if variant.kind != "baseline":
        lines += _field("effect", describe_effect(variant, result))
    if variant.detail:
        lines += _field(
            variant.status if variant.status not in ("measured", "estimated") else "note", variant.detail
        )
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
            lines += _field(label, f"{span(quantity.estimate, show, result.evidence):34}{change}".rstrip())
    if variant.added_time and variant.added_time.ratio:
        lines += _field("against", f"{variant.builds_on}: {percent(variant.added_time.ratio)}")
    lines += [line for label, text in describe_checks(variant) for line in _field(label, text)]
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


def describe_checks(variant: VariantRow) -> Iterator[tuple[str, str]]:
    """What the preview expected, and what fresh processes found."""
    if predicted := variant.predicted:
        ratios = {"GPU time": predicted.gpu_time, "peak memory": predicted.peak}
        yield "estimated", ", ".join(f"{name} {signed(ratio)}" for name, ratio in ratios.items() if ratio)
    if variant.wall_retimed:
        yield "timed again", "its wall time rose beside the profiler, so it is from later steps with none"
    if again := variant.confirmation:
        times = {"GPU time": again.gpu_time_us, "wall time": again.wall_time_us}
        found = ", ".join(
            f"{name} {percent(each.ratio)}" for name, each in times.items() if each and each.ratio
        )
        label = {True: "confirmed", False: "not confirmed", None: "run alone"}[again.holds]
        yield label, f"in {plural(again.runs, 'fresh process', 'fresh processes')}: {found}"


def describe_effect(variant: VariantRow, result: Verification) -> str:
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


def describe_results(variant: VariantRow) -> str:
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


def _kernels(variant: VariantRow, baseline: VariantRow) -> Iterator[str]:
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


def span(interval: Interval, show: Format, evidence: str = "measured") -> str:
    if interval.low is None:
        return f"{show(interval.value)} ({'one run' if evidence == 'measured' else evidence})"
    low, high = show(interval.low), show(interval.high)
    return show(interval.value) + ("" if low == high else f" [{low}, {high}]")


def percent(ratio: Interval) -> str:
    if ratio.low is None or ratio.high is None or ratio.low == ratio.high:
        return signed(ratio.value)
    return f"{signed(ratio.value)} [{signed(ratio.low)}, {signed(ratio.high)}]"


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
