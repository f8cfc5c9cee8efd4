"""cuDNN converts a convolution's tensors to channels-last and back, around every call.

## What it does

It finds half-precision convolutions on channels-first tensors that Inductor never lays out for them: those in
3-D, and those in 2-D once a size is dynamic. The cost covers the forward and the backward pass.

## Why it is bad

cuDNN's kernels for tensor cores take the channels last. Given another layout, it transposes the input before
each call and the result after it. The kernels in between could write that layout at no cost.

## Example

```python
x + second(F.silu(first(F.silu(x))))  # two Conv3d of 128 channels
```

Three such blocks on 8 frames of 256 x 256 took 6.84 ms on an H100, and 5.32 ms with the channels last.

## Remedies

- `kernlint.apply(rewrite=["convolution"])`.
- Or move the model and its input with `.to(memory_format=torch.channels_last_3d)`, or `channels_last` in 2-D.
- In 2-D, `dynamic=False` lets Inductor choose the layout, and compiles once for each size.

## Not reported

Static 2-D convolutions, for which Inductor has chosen; grouped ones and those of few channels; float32; and a
call that takes its input from the program and returns its result, where the conversions would only move.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.patterns.convolutions import ConvolutionCall, convolution_calls
from kernlint.analysis.patterns.flow import Flow
from kernlint.analysis.patterns.regions import in_both_passes
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.model.finding import Occurrence
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_shape, plural

_FEWEST_CHANNELS = 16
_STATIC = Remedy("source", "compile with dynamic=False, so that Inductor lays them out", code="dynamic=False")


class Converting(NamedTuple):
    call: ConvolutionCall
    lost_us: float

    def at(self) -> Occurrence:
        return self.call.work.at()


@rule("convolution-layout", replaces="operation")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = in_both_passes(analysis, _converting)
    for rank, calls in by_cause(found, lambda each: len(each.call.window)).items():
        calls.sort(key=lambda each: (each.call.shape.backward, -each.lost_us))
        first, layout = calls[0].call, "torch.channels_last" + "_3d" * (rank == 3)
        code = f".to(memory_format={layout})"
        # The rewrite leaves these alone: Inductor's kernels for them are slower with the channels last.
        is_normed = all(_feeds_a_group_norm(each.call) for each in calls if not each.call.shape.backward)
        yield finding(
            "warning",
            "medium",
            f"cuDNN converts the layout around each {rank}-D convolution",
            cause=f"{rank}-D",
            at=(each.at() for each in calls),
            cost=Cost(sum(each.lost_us for each in calls)),
            details=(
                f"{format_shape(first.image.shape)} has its channels first ({plural(len(calls), 'call')})",
                "Inductor lays out no 3-D convolution"
                if rank == 3
                else "with a dynamic size, Inductor lays out none",
            ),
            offers=(
                None if is_normed else knobs.rewrite("convolution", "keep the channels last", analysis.graph),
                Remedy("source", f"move the model and its input with {code}", code=code),
                _STATIC if rank == 2 else None,
            ),
            data={"rank": rank, "calls": len(calls)},
        )


def _feeds_a_group_norm(call: ConvolutionCall) -> bool:
    return any(reader.comes_from("group_norm") for value in call.work.outputs for reader in value.readers)


def _converting(flow: Flow) -> Iterator[Converting]:
    for call in convolution_calls(flow):
        shape, work, image = call.shape, call.work, flow[call.image]
        is_left = len(call.window) == 3 or (len(call.window) == 2 and image.buffer.symbolic_shape)
        if not is_left or shape.channels_last or shape.pointwise or shape.dtype not in HALF_PRECISION:
            continue
        if call.groups > 1 or min(shape.inputs, shape.outputs) < _FEWEST_CHANNELS:
            continue
        # What the program gives or takes must still be converted once.
        ends = (image.is_given and not shape.backward) + any(
            value.is_result for value in work.outputs[:1] if not shape.backward
        )
        before, after = (
            flow.cost.shaped(shape._replace(channels_last=on), work.size).us for on in (False, True)
        )
        if ends < 2:
            yield Converting(call, work.us * (1 - after / before) * (1 - ends / 2))
