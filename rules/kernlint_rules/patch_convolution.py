"""A convolution over patches that do not overlap runs in cuDNN, though it is a matmul.

## What it does

It finds a half-precision convolution whose stride is its window, over channels that are no multiple of 8.
Vision transformers and ConvNeXt begin with one. The cost covers the forward and the backward pass.

## Why it is bad

cuDNN's kernels for tensor cores want the channels in multiples of 8. For the 3 of a picture it pads them, or
does without the tensor cores. A matmul takes a patch's channels and pixels as one long row.

## Example

```python
F.conv2d(images, w, stride=16)  # w is 768 x 3 x 16 x 16
```

For 128 pictures of 224 x 224 the forward call took 0.80 ms on an H200, 27 times its roofline time.

## Remedies

- `kernlint.apply(rewrite=["convolution"])`.
- Or reshape the picture to one row a patch, and use `F.linear`.

## Not reported

Windows that overlap, float32, and patches of 8 or more aligned channels, on which cuDNN is fast.
"""

import math
from collections.abc import Iterator

from kernlint.analysis.patterns.convolutions import ConvolutionCall, convolution_calls
from kernlint.analysis.patterns.flow import Flow
from kernlint.analysis.patterns.regions import Region, in_both_passes, places
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Remedy, finding, rule
from kernlint.text import format_shape, plural

_ALIGNED_CHANNELS = 8


@rule("patch-convolution", replaces="call")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    first = next(filter(_takes_patches, convolution_calls(analysis.flow)), None)
    if first and (regions := in_both_passes(analysis, _regions)):
        window = format_shape(first.window)
        yield finding(
            "warning",
            "medium",
            f"cuDNN convolves {window} patches of {plural(first.shape.inputs, 'channel')}, which is a matmul",
            cause=window,
            at=places(regions),
            cost=Cost(sum(region.saved_us for region in regions)),
            details=[
                f"{plural(len(regions), 'call')} on {format_shape(first.image.shape)}, gradients included"
            ],
            offers=(
                knobs.rewrite("convolution", "run it as a matmul", analysis.graph),
                Remedy("source", "reshape the input to one row a patch, and use F.linear"),
            ),
            data={"window": first.window, "channels": first.shape.inputs, "calls": len(regions)},
        )


def _takes_patches(call: ConvolutionCall) -> bool:
    is_tiling = call.stride == call.window and math.prod(call.window) > 1 and not call.is_transposed
    is_odd = call.shape.inputs % _ALIGNED_CHANNELS != 0 and call.shape.dtype in HALF_PRECISION
    return is_tiling and is_odd and call.groups == 1


def _regions(flow: Flow) -> Iterator[Region]:
    for call in filter(_takes_patches, convolution_calls(flow)):
        # The forward pass copies the patches into rows, and the backward pass has them already.
        yield call.as_matmul(0 if call.shape.backward else flow.cost.pass_over(2 * (call.image.bytes or 0)))
