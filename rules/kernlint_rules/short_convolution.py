"""A short depthwise convolution runs as a library call between transposes.

## What it does

It finds a 1-D convolution with one filter of a few taps for each channel, whose input or result is
transposed for it. State-space and linear-attention blocks have one. The cost covers the forward and the
backward pass.

## Why it is bad

The work is a few multiplies for each element, but `conv1d` wants the channels first. The activations are
transposed, go through a slow general kernel, and are transposed back, and nothing fuses with the call.

## Example

```python
F.silu(F.conv1d(F.pad(x.transpose(1, 2), (3, 0)), w[:, None], groups=4096)).transpose(1, 2).contiguous()
```

For 16,384 tokens, forward and backward took 3.24 ms on an H100. As a sum of four shifted products they took
1.18 ms.

## Remedies

- Leave the channels last, and add up shifted slices: `sum(padded[:, i : i + length] * w[:, i] for i in
  range(taps))`.
- Or use a kernel written for it, such as the `causal-conv1d` package's.

## Not reported

Longer filters, 2-D windows, strided convolutions, and models that keep their channels first throughout.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.convolutions import depthwise_filter, is_transposed_for, short_convolutions
from kernlint.analysis.patterns.regions import cost_of, in_both_passes, places
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape, plural


@rule(
    "short-convolution",
    replaces="call",
    options={"max-taps": Option(8, "Leave out filters that are longer than this.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = in_both_passes(analysis, lambda flow: short_convolutions(flow, options["max-taps"]))
    for shape, regions in by_cause(found, lambda region: depthwise_filter(region.work[0])).items():
        first = regions[0].work[0]
        if shape is None or not any(is_transposed_for(region.work[0]) for region in regions):
            continue
        channels, taps = shape
        code = f"sum(padded[:, i : i + length] * w[:, i] for i in range({taps}))"
        staged = sum(value.size for region in regions for value in region.values)
        yield finding(
            "warning",
            "high",
            f"a depthwise convolution of {taps} taps runs as a library call between transposes",
            cause=f"{channels} channels, {taps} taps",
            at=places(regions),
            cost=Cost(cost_of(regions).time_us),
            details=(
                f"{plural(len(regions), 'call')} on {format_shape(first.reads[0].shape)}, gradients included",
                f"{format_bytes(staged)} are stored only for them" if staged else None,
            ),
            offers=[
                Remedy("source", f"leave the channels last and add up shifted slices: {code}", code=code)
            ],
            data={"channels": channels, "taps": taps, "calls": len(regions)},
        )
