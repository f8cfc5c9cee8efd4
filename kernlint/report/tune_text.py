"""What `tune` measured, for a terminal or as JSON."""

from __future__ import annotations

import json
import shlex
from typing import Any

from kernlint.experiment.tune.results import ConfigTiming, TunedKernel, Tuning
from kernlint.inductor.launch_configs import describe
from kernlint.report.style import Style, join_sections
from kernlint.text import format_time, plural, printable

SCHEMA_VERSION = 1
_RESULTS = {True: "agree", False: "DIFFER", None: "not checked"}


def render_tuning(tuning: Tuning, fix_file: str | None) -> str:
    method = f"measured on {tuning.gpu_name}, torch {tuning.torch_version}: median, cold L2"
    sections = [method] if tuning.gpu_name else [], *map(_kernel_lines, tuning.kernels)
    return printable(join_sections([*sections, _conclusion(tuning, fix_file)]))


def render_tuning_json(tuning: Tuning) -> str:
    kernels = [
        {
            "graph": tuned.graph,
            "name": tuned.kernel.name,
            "location": {"path": tuned.kernel.location.path, "line": tuned.kernel.location.line},
            "skipped": tuned.problem,
            "note": tuned.note,
            "configs": [_timing_json(timing, tuned) for timing in tuned.timings],
        }
        for tuned in tuning.kernels
    ]
    document = {"schema_version": SCHEMA_VERSION, "gpu": tuning.gpu_name, "torch": tuning.torch_version}
    return json.dumps({**document, "kernels": kernels, "fix": tuning.change.to_document()}, indent=2) + "\n"


def _timing_json(timing: ConfigTiming, tuned: TunedKernel) -> dict[str, Any]:
    return {
        "blocks": dict(timing.config.blocks),
        "num_warps": timing.config.num_warps,
        "default": timing is tuned.default,
        "chosen": timing is tuned.best,
        "registers": timing.resources.registers,
        "spill_words": timing.resources.spill_words,
        "time_us": timing.time_us,
        "samples_us": timing.times_us,
        "outputs_agree": timing.agrees,
        "error": timing.error,
        "failure": timing.failure,
        "evidence": "measured" if timing.times_us else None,
    }


def _kernel_lines(tuned: TunedKernel) -> list[str]:
    lines = [tuned.kernel.name, f"  --> {tuned.kernel.location}"]
    if tuned.problem:
        return [*lines, f"  not tuned: {tuned.problem}"]
    ran = sorted((each for each in tuned.timings if not each.failure), key=lambda each: each.time_us or 0)
    header = ("config", "time", "speed", "registers", "spilled", "outputs", "")
    table = Style(colour=False).table(header, [_row(timing, tuned) for timing in ran], left=(0, 5, 6))
    lines += [f"  {line}" for line in table]
    lines += [f"  {describe(each.config)} failed: {each.failure}" for each in tuned.timings if each.failure]
    if tuned.note:
        lines.append(f"  note: {tuned.note}")
    elif tuned.best is None and ran[0].times_us:
        lines.append("  no config is clearly faster than the default")
    return lines


def _row(timing: ConfigTiming, tuned: TunedKernel) -> tuple[str, str, str, str, str, str, str]:
    default_time = tuned.default.time_us if tuned.default else None
    role = "chosen" if timing is tuned.best else "default" if timing is tuned.default else ""
    return (
        describe(timing.config),
        format_time(timing.time_us),
        f"{default_time / timing.time_us:.2f}x" if default_time and timing.time_us else "unknown",
        "unknown" if timing.resources.registers is None else str(timing.resources.registers),
        "unknown" if timing.resources.spill_words is None else str(timing.resources.spill_words),
        _RESULTS[timing.agrees],
        role,
    )


def _conclusion(tuning: Tuning, fix_file: str | None) -> list[str]:
    if fix_file is None:
        return ["Nothing was timed, so no fix file was written."]
    if not tuning.change:
        return [f"No kernel gains from another config; {fix_file} is an empty fix."]
    kernels = plural(len(tuning.change.kernels), "kernel")
    return [
        f"Wrote a config for {kernels} to {fix_file}. Use it with either of:",
        f"  kernlint fix --from {shlex.quote(fix_file)} --write train.py",
        f"  import kernlint; kernlint.apply({fix_file!r})",
    ]
