"""A grouped convolution has a filter too long for cuDNN's grouped kernels.

## What it does

It finds a half-precision 1-D convolution with over 32 taps, whose groups have over 32 channels but no
multiple of 64. The positional embedding of the base sizes of wav2vec 2.0, HuBERT and WavLM is one. The cost
covers the forward and the backward pass.

## Why it is bad

cuDNN runs such groups one at a time, often without the tensor cores. Its choice of kernel is hard to
foresee, so the cost is rough.

## Example

```python
F.conv1d(x, w, padding=64, groups=16)  # w is 768 x 48 x 128
```

For 16 clips of ten seconds it took 13.7 ms on an H100. With groups of 64 channels it took 0.75 ms.

## Remedies

- `kernlint.apply(rewrite=["convolution"])`, which folds neighbouring positions into the channels.
- Or give each group a multiple of 64 channels, if the model is yours to design.

## Not reported

Strided convolutions, float32, and other widths of a group, on which cuDNN uses the tensor cores.
"""

from collections.abc import Iterator

from kernlint.analysis.cost.library_time import MOST_TAPS, WIDE_GROUP
from kernlint.analysis.patterns.convolutions import ConvolutionCall, convolution_calls
from kernlint.analysis.patterns.flow import Flow
from kernlint.analysis.patterns.regions import Region, in_both_passes, places
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Remedy, finding, rule
from kernlint.text import format_shape, plural

_ALIGNED_CHANNELS = 8


@rule("long-convolution", replaces="call")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    first = next(filter(_is_long, convolution_calls(analysis.flow)), None)
    if first and (regions := in_both_passes(analysis, _regions)):
        taps, channels = first.shape.taps, first.shape.inputs
        yield finding(
            "warning",
            "medium",
            f"cuDNN runs a convolution of {taps} taps one group of {channels} channels at a time",
            cause=f"{taps} taps",
            at=places(regions),
            cost=Cost(sum(region.saved_us for region in regions)),
            details=[
                f"{plural(len(regions), 'call')} on {format_shape(first.image.shape)}, gradients included"
            ],
            offers=(
                knobs.rewrite("convolution", "run it on several positions at a time", analysis.graph),
                Remedy("source", f"give each group a multiple of {WIDE_GROUP} channels"),
            ),
            data={"taps": taps, "channels": channels, "calls": len(regions)},
        )


def _is_long(call: ConvolutionCall) -> bool:
    shape = call.shape
    is_plain = call.stride == (1,) and not call.is_transposed and shape.dtype in HALF_PRECISION
    is_odd = 2 * shape.inputs > WIDE_GROUP and shape.inputs % WIDE_GROUP != 0
    is_aligned = shape.inputs % _ALIGNED_CHANNELS == 0
    return is_plain and is_odd and is_aligned and shape.groups > 1 and shape.taps > MOST_TAPS


def _regions(flow: Flow) -> Iterator[Region]:
    for call in filter(_is_long, convolution_calls(flow)):
        yield call.as_matmul(flow.cost.pass_over(4 * len(call.shape.results) * (call.image.bytes or 0)))
