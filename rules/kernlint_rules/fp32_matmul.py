"""A float32 matmul may be running without tensor cores.

## What it does

It finds large `mm`, `addmm` and `bmm` calls on float32 operands, and matmul templates with TF32 turned off.

## Why it is bad

By default torch multiplies float32 matrices in full precision, on the ordinary arithmetic units. TF32 keeps
10 bits of each mantissa and runs on the tensor cores.

## Example

Two 4,096 x 4,096 x 4,096 matmuls take 5.40 ms on an H200, and 0.69 ms with TF32.

## Remedies

`torch.set_float32_matmul_precision("high")`, or bfloat16 autocast. Both change the results, and full
precision may be intended, so this is a note.

## Not reported

A library call does not show the setting. A capture records it, and a trace shows it by the kernels that ran:
with either, matmuls that use TF32 already are left out. So are cards without TF32, and small matmuls.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernlint.analysis.arithmetic import call_arithmetic, matmul_operands
from kernlint.analysis.timing import EFFICIENCY
from kernlint.model.finding import Confidence, Occurrence
from kernlint.model.graph import Call
from kernlint.model.kernel import Kernel
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, ProgramAnalysis, Remedy, rule
from kernlint.text import format_shape

NAME = "fp32-matmul"
_LEAST_US = 10
# How cuBLAS names its TF32 kernels. cuDNN has a setting of its own, which is on by default.
_TF32_KERNEL = re.compile(r"tf32|s1688gemm")
_CONVOLUTION_KERNEL = re.compile(r"implicit|fprop|dgrad|wgrad|cudnn")


@rule(NAME, scope="program")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    traced = [work.name for work in program.profile.other] if program.profile else []
    seen_tf32 = any(_TF32_KERNEL.search(name) and not _CONVOLUTION_KERNEL.search(name) for name in traced)
    for analysis in program.analyses:
        stated = analysis.graph.run.matmul_precision if analysis.graph.run else None
        yield from _matmuls(analysis, stated or ("high" if seen_tf32 else None))


def _matmuls(analysis: GraphAnalysis, precision: str | None) -> Iterator[Finding]:
    graph, rates = analysis.graph, analysis.rates
    if graph.device is None or graph.device.type != "cuda" or not rates.card.tf32_flops:
        return
    for kernel in filter(_is_fp32_template, graph.kernels):
        yield _finding(analysis.at(kernel), "a matmul template has TF32 turned off", "high", Cost())
    if precision in ("high", "medium"):
        return
    for index, call in enumerate(graph.steps):
        if not isinstance(call, Call) or not (operands := matmul_operands(call)):
            continue
        arithmetic = call_arithmetic(call)
        if arithmetic is None or arithmetic.dtype != "float32":
            continue
        time = analysis.times[index]
        full = rates.floor_for_matmul(*arithmetic, tf32=False)
        fast = (
            max(rates.floor_for_matmul(*arithmetic), rates.floor_for_bytes(time.bytes_moved or 0))
            / EFFICIENCY
        )
        if time.measured_us is not None and time.measured_us < full:
            continue
        saved = (time.measured_us or full / EFFICIENCY) - fast
        if saved >= _LEAST_US:
            shapes = (
                f"{call.target} of {format_shape(operands[0].shape)} by {format_shape(operands[1].shape)}"
            )
            confidence: Confidence = "high" if precision or time.measured_us else "low"
            yield _finding(
                analysis.at(location=call.location), shapes, confidence, Cost(saved, evidence=time.evidence)
            )


def _is_fp32_template(kernel: Kernel) -> bool:
    dots = (op for op in kernel.ops if op.opcode == "dot")
    in_fp32 = any(kernel.ops[op.inputs[0]].dtype == "float32" for op in dots)
    return kernel.kind == "template" and in_fp32 and kernel.constants.get("ALLOW_TF32") == 0


def _finding(place: Occurrence, detail: str, confidence: Confidence, cost: Cost) -> Finding:
    unknown = ("a dump does not show whether TF32 is allowed; a capture or a trace does",)
    return Finding(
        rule=NAME,
        severity="note",
        confidence=confidence,
        evidence="estimated",
        message=f"float32 matmuls {'may run' if confidence == 'low' else 'run'} without tensor cores",
        cause="TF32 is off",
        occurrences=(place,),
        cost=cost,
        details=(detail, *(unknown if confidence == "low" else ())),
        remedies=(Remedy("source", 'torch.set_float32_matmul_precision("high"), if TF32 is precise enough'),),
    )
