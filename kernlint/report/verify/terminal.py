"""A verification as text for a terminal."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Iterator

from kernlint.model.config import SPILL_THRESHOLD_WORDS
from kernlint.model.verification import Interval, KernelRow, Measure, VariantRow, Verification
from kernlint.report.style import join_sections
from kernlint.report.verify.summary import conclusion, describe_method, signed, table
from kernlint.text import format_bytes, format_time, plural, printable, short_name, wrapped

_WIDTH = 110
_LABEL_WIDTH = 13
_MOST_KERNELS = 4
_KEEP_TOGETHER = "\N{NO-BREAK SPACE}"

Format = Callable[[float | None], str]


def render_verification(result: Verification, saved_as: str, colour: bool = False) -> str:
    """`saved_as` is where the JSON result lies, for the command that applies it."""
    command = f"kernlint fix --from {shlex.quote(saved_as)} --write YOUR_SCRIPT.py"
    sections = [
        _heading(result),
        *(_details(variant, result) for variant in result.variants if _deserves_details(variant, result)),
        _sentences(f"note: {note}" for note in result.notes),
        _sentences(f"withheld: {text}" for text in result.withheld),
        table(result, colour),
        _sentences(conclusion(result)),
        [printable(f"Apply it with: {command}")] if result.best else [],
    ]
    return join_sections(sections)


def _heading(result: Verification) -> Iterator[str]:
    yield printable(f"verify: {shlex.join(result.command)}")
    if result.step is not None:
        machine = f"{result.gpu_name or 'CPU'}, torch {result.baseline.torch_version}"
        machine += f", the worst of {result.ranks} ranks" * ((result.ranks or 0) > 1)
        yield from _field("measured on" if result.evidence == "measured" else "estimated for", machine)
        yield from _field("a step", result.step)
        yield from _field("method", describe_method(result))


def _deserves_details(variant: VariantRow, result: Verification) -> bool:
    """The table says all that there is to say of a proposal that lost."""
    is_proposal = variant.kind in ("remedy", "combination") and variant.method != "fresh"
    has_failed = variant.status not in ("measured", "estimated", "same code", "unfinished")
    if is_proposal and not (variant.confirmation or variant.wall_retimed or variant.id == result.best):
        return has_failed or (variant.status == "estimated" and variant.detail is not None)
    return has_failed or variant.status != "unfinished"


def _details(variant: VariantRow, result: Verification) -> list[str]:
    lines = _sentences([f"{variant.id}: {variant.title}"])
    if variant.kind != "baseline":
        lines += _field("effect", describe_effect(variant, result))
    if variant.detail:
        label: str = "note" if variant.status in ("measured", "estimated") else variant.status
        lines += _field(label, variant.detail)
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
        found = [f"{name} {percent(each.ratio)}" for name, each in times.items() if each and each.ratio]
        label = {True: "confirmed", False: "not confirmed", None: "run alone"}[again.holds]
        yield label, f"in {plural(again.runs, 'fresh process', 'fresh processes')}: {', '.join(found)}"


def describe_effect(variant: VariantRow, result: Verification) -> str:
    parts = []
    if variant.took_effect is not None:
        parts.append(f"the setting {'took' if variant.took_effect else 'did not take'} effect")
    if variant.code_changed is not None:
        parts.append(f"the generated code {'changed' if variant.code_changed else 'is the same'}")
    if variant.torch_version not in (None, result.baseline.torch_version):
        parts.append(f"torch {variant.torch_version}")
    return "; ".join(parts)


def describe_results(variant: VariantRow) -> str:
    assert variant.numerics
    numerics = variant.numerics
    if numerics.repeatable is None:
        return f"{numerics.verdict}: {numerics.detail}"
    if variant.kind == "baseline":
        return numerics.detail
    repeats = "agree bit for bit" if numerics.repeatable else "differ in some bits"
    return f"{numerics.verdict}: {numerics.detail}. Its own runs {repeats}"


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
        parts = [
            " ".join([*blocks, f"num_warps={kernel.num_warps}"]),
            f"{kernel.registers} registers",
            f"{'unknown' if kernel.spill_words is None else kernel.spill_words} words spilled",
        ]
        if kernel.time_us:
            parts.append(span(kernel.time_us, format_time).replace(" ", _KEEP_TOGETHER))
        yield printable(f"  {'kernel':{_LABEL_WIDTH}} {short_name(kernel.name)}")
        yield from _field("", ", ".join(parts))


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
    lead = f"  {label:{_LABEL_WIDTH}} "
    return [line.replace(_KEEP_TOGETHER, " ") for line in wrapped(text, _WIDTH, lead, " " * len(lead))]


def _sentences(texts: Iterable[str]) -> list[str]:
    return [line for text in texts for line in wrapped(text, _WIDTH, "", "  ")]
