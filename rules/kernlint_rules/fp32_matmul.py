"""A float32 matmul may be running without tensor cores.

## What it does

It finds large `mm`, `addmm` and `bmm` calls on float32 operands, and matmul templates with TF32 turned off.
In a capture, eager ones count too.

## Why it is bad

By default torch multiplies float32 matrices in full precision, on the ordinary arithmetic units. TF32 keeps
10 bits of each mantissa and runs on the tensor cores.

## Example

Two 4,096 x 4,096 x 4,096 matmuls take 5.40 ms on an H200, and 0.69 ms with TF32.

## Remedies

`torch.set_float32_matmul_precision("high")`, or bfloat16 autocast. Both change the results, so ignore this
rule if full precision is intended. It is a note where nothing shows whether TF32 is on already.

## Not reported

A library call does not show the setting. A capture records it, and a trace shows it by the kernels that ran:
with either, matmuls that use TF32 already are left out. So are cards without TF32, and small matmuls.
"""

import re
from collections.abc import Iterator

from kernlint.analysis.eager.matmuls import eager_matmuls
from kernlint.model.finding import Confidence, Occurrence
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, ProgramAnalysis, finding, rule
from kernlint_rules._remedies import ALLOW_TF32

# How cuBLAS names its TF32 kernels. cuDNN has a setting of its own, which is on by default.
_TF32_KERNEL = re.compile(r"tf32|s1688gemm")
_CONVOLUTION_KERNEL = re.compile(r"implicit|fprop|dgrad|wgrad|cudnn")
_NOT_SHOWN = "a dump does not show whether TF32 is allowed; a capture or a trace does"


@rule("fp32-matmul", scope="program", replaces="operation")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    traced = [work.name for work in program.profile.other] if program.profile else []
    seen_tf32 = any(_TF32_KERNEL.search(name) and not _CONVOLUTION_KERNEL.search(name) for name in traced)
    for analysis in program.analyses:
        graph = analysis.graph
        if graph.device is None or graph.device.type != "cuda" or not analysis.rates.card.tf32_flops:
            continue
        for kernel in (kernel for kernel in graph.kernels if kernel.constants.get("ALLOW_TF32") == 0):
            operands = (kernel.ops[op.inputs[0]].dtype for op in kernel.ops if op.opcode == "dot")
            if kernel.kind == "template" and "float32" in operands:
                yield _finding(analysis.at(kernel), "a matmul template has TF32 turned off", "high", Cost())
        stated = graph.run.matmul_precision if graph.run else None
        if stated == "highest" or not (stated or seen_tf32):
            yield from _matmuls(analysis, bool(stated))
    if (step := program.whole_step) and step.observed.matmul_precision == "highest":
        for each in eager_matmuls(step) if step.rates.card.tf32_flops else ():
            fast = each.plain_us(step.cost, tf32=True)
            if each.shape.dtype == "float32" and each.plain_us(step.cost, tf32=False) >= 2 * fast:
                yield _finding(each.place, each.product, "high", Cost(each.calls * (each.us - fast)))


def _matmuls(analysis: GraphAnalysis, is_stated: bool) -> Iterator[Finding]:
    for work, _ in analysis.flow.calls:
        if not (work.matmul and work.matmul_sides and work.matmul[0].dtype == "float32"):
            continue
        (batch, *sides), time = work.matmul_sides, analysis.times[work.index]
        full, fast = (
            analysis.cost.matmul(sides[0], sides[1], sides[2], "float32", batch, tf32=on)
            for on in (False, True)
        )
        # A measured time that is nearer to the fast one shows that TF32 is on.
        if full >= 2 * fast and time.us**2 >= full * fast:
            confidence: Confidence = "high" if is_stated or time.measured_us else "low"
            yield _finding(work.at(), work.product, confidence, Cost(time.us - fast, evidence=time.evidence))


def _finding(place: Occurrence, detail: str, confidence: Confidence, cost: Cost) -> Finding:
    return finding(
        "note" if confidence == "low" else "warning",
        confidence,
        f"float32 matmuls {'may run' if confidence == 'low' else 'run'} without tensor cores",
        cause="TF32 is off",
        at=place,
        cost=cost,
        details=(detail, _NOT_SHOWN if confidence == "low" else None),
        offers=[ALLOW_TF32],
    )
