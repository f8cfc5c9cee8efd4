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

- `kernlint.apply(rewrite=["convolution"])`, for up to 7 taps.
- Or leave the channels last, and add up shifted slices: `sum(padded[:, i : i + length] * w[:, i] for i in
  range(taps))`.
- Or use a kernel written for it, such as the `causal-conv1d` package's.

## Not reported

Longer filters, 2-D windows, strided convolutions, and models that keep their channels first throughout.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.flow import Flow, Work
from kernlint.analysis.patterns.regions import Region, cost_of, in_both_passes, inlined, places
from kernlint.model.graph import Tensor
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape, plural

_TRANSPOSES = ("transpose", "permute")
_MOST_REWRITTEN_TAPS = 7


@rule(
    "short-convolution",
    replaces="call",
    options={"max-taps": Option(8, "Leave out filters that are longer than this.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = in_both_passes(analysis, lambda flow: _short_convolutions(flow, options["max-taps"]))
    for shape, regions in by_cause(found, lambda region: _depthwise_filter(region.work[0])).items():
        first = regions[0].work[0]
        if shape is None or not any(_is_transposed_for(region.work[0]) for region in regions):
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
                knobs.rewrite("convolution", "run it as a sum of shifts", analysis.graph)
                if taps <= _MOST_REWRITTEN_TAPS
                else None,
                Remedy("source", f"leave the channels last and add up shifted slices: {code}", code=code),
            ],
            data={"channels": channels, "taps": taps, "calls": len(regions)},
        )


def _depthwise_filter(work: Work) -> tuple[int, int] | None:
    """The channels and taps of a convolution, or of its gradient, with one 1-D filter for each channel."""
    call, name = work.call, work.name.removeprefix("aten.")
    if call is None or name not in ("convolution", "convolution_backward"):
        return None
    at = 1 if name == "convolution" else 2
    tensors = [arg.shape or () for arg in call.args[at - 1 : at + 1] if isinstance(arg, Tensor)]
    if len(tensors) < 2 or min(map(len, tensors)) < 3 or None in tensors[1]:
        return None
    (_, channels, *_), (filters, inputs, *window) = tensors
    taps = [size for size in window if size and size > 1]
    strides = call.kwargs.get("stride") or (call.args[4:5] or ((),))[0]
    is_plain = isinstance(strides, tuple) and set(strides) <= {1}
    is_depthwise = channels == filters != 1 and inputs == 1
    return (channels or 0, taps[0]) if is_plain and is_depthwise and len(taps) == 1 else None


def _is_transposed_for(call: Work) -> bool:
    """Whether its input has its channels last, or a kernel beside it transposes."""
    if (call.reads[0].strides or (0, 0))[1] == 1:
        return True
    return any(work.comes_from(op) for work in call.neighbours for op in _TRANSPOSES)


def _short_convolutions(flow: Flow, most_taps: float) -> Iterator[Region]:
    for work, _ in flow.calls:
        if (found := _depthwise_filter(work)) and found[1] <= most_taps:
            region = inlined(work, lambda other: _depthwise_filter(other) is not None)
            # Shifted reads of a value make Inductor store it, so about one pass over the data stays.
            staged = sum(value.size for value in region.values)
            yield region._replace(saved_us=region.saved_us - flow.cost.pass_over(staged))
