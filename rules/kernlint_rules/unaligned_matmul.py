"""A half-precision matmul has an operand whose rows do not start on 16-byte boundaries.

## What it does

It checks the strides of each operand and of the result of `mm`, `addmm` and `bmm`. In a capture, eager ones
count too.

## Why it is bad

cuBLAS has its fast kernels only for rows aligned to 16 bytes, and falls back to much slower ones.

## Example

8,192 x 4,095 by 4,095 x 8,191 in bfloat16 takes 3.68 ms on an H200. With 4,096 and 8,192 it takes 0.69 ms.

## Remedies

- `kernlint.apply(rewrite=["matmul"])`, which pads a static size once for all passes.
- Round the dimension up to a multiple of 8 in the model, as with a vocabulary of 50,257 padded to 50,304.
- `shape_padding=True` lets Inductor pad where its own benchmark says that the copies pay, and
  `force_shape_pad=True` pads regardless. Time both.

## Not reported

An odd size whose stride Inductor has padded, vectors, and matmuls too small to matter.
"""

from collections.abc import Iterable, Iterator

from kernlint.analysis.eager.matmuls import eager_matmuls
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.model.finding import Occurrence, Offer
from kernlint.model.graph import Tensor
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, ProgramAnalysis, Remedy, finding, rule

_ALIGNED_ELEMENTS = 8
_LEAST_SLOWDOWN = 1.25
_PADDING = {"shape_padding": True, "force_shape_pad": True}


@rule("unaligned-matmul", scope="program", replaces="operation")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for analysis in program.analyses:
        yield from _in_graph(analysis)
    for each in eager_matmuls(step := program.whole_step):
        odd = _odd_strides(each.tensors) if each.shape.dtype in HALF_PRECISION else {}
        if step and odd and each.us >= _LEAST_SLOWDOWN * (aligned := each.plain_us(step.cost)):
            cost = Cost(each.calls * (each.us - aligned))
            yield _finding(each.shape.dtype, odd, each.product, each.place, cost, [_round_up(odd)])


def _in_graph(analysis: GraphAnalysis) -> Iterator[Finding]:
    flow, device = analysis.flow, analysis.graph.device
    for work, call in flow.calls if device and device.type == "cuda" else ():
        if not (work.matmul and work.matmul_sides) or (dtype := work.matmul[0].dtype) not in HALF_PRECISION:
            continue
        tensors = (*work.matmul, *call.writes)
        odd, time = _odd_strides(tensors), analysis.times[work.index]
        batch, rows, columns, inner = work.matmul_sides
        if not odd or time.us < _LEAST_SLOWDOWN * (
            aligned := analysis.cost.matmul(rows, columns, inner, dtype, batch)
        ):
            continue
        is_dynamic = any(flow[tensor].buffer.symbolic_shape for tensor in tensors)
        offers = (
            None if is_dynamic else knobs.rewrite("matmul", "pad the operands", analysis.graph),
            _round_up(odd),
            knobs.offer(_PADDING, "force_shape_pad=True pads with copies; time both", analysis.release),
        )
        cost = Cost(time.us - aligned, evidence=time.evidence)
        yield _finding(dtype, odd, work.product, work.at(), cost, offers, is_dynamic)


def _finding(
    dtype: str | None,
    odd: dict[str, int],
    product: str,
    place: Occurrence,
    cost: Cost,
    offers: Iterable[Offer | None],
    is_dynamic: bool = False,
) -> Finding:
    return finding(
        "warning",
        "medium" if is_dynamic else "high",
        f"a {dtype} matmul has rows that are not aligned to 16 bytes",
        cause=str(sorted(set(odd.values()))),
        at=place,
        cost=cost,
        details=(product, ", ".join(f"the {role} has stride {n}" for role, n in odd.items())),
        offers=offers,
        data={"strides": odd},
    )


def _round_up(odd: dict[str, int]) -> Remedy:
    rounded = ", ".join(f"{n} up to {n + -n % _ALIGNED_ELEMENTS}" for n in sorted(set(odd.values())))
    return Remedy("source", f"round {rounded} in the model")


def _odd_strides(tensors: Iterable[Tensor]) -> dict[str, int]:
    roles = zip(("left operand", "right operand", "result"), tensors, strict=False)
    return {role: stride for role, tensor in roles if (stride := _odd_stride(tensor))}


def _odd_stride(tensor: Tensor) -> int | None:
    """The leading stride of the last two dimensions, if it is unaligned."""
    if not tensor.shape or not tensor.strides or 1 in tensor.shape[-2:]:
        return None
    stride = max(stride or 0 for stride in tensor.strides[-2:])
    return stride if stride > 1 and stride % _ALIGNED_ELEMENTS else None
