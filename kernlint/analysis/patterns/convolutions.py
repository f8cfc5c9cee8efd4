"""Short depthwise convolutions along a sequence that is laid out with its channels last."""

from collections.abc import Iterator

from kernlint.analysis.patterns.flow import Flow, Work
from kernlint.analysis.patterns.regions import Region, inlined
from kernlint.model.graph import Tensor

_TRANSPOSES = ("transpose", "permute")


def depthwise_filter(work: Work) -> tuple[int, int] | None:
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


def is_transposed_for(call: Work) -> bool:
    """Whether its input has its channels last, or a kernel beside it transposes."""
    if (call.reads[0].strides or (0, 0))[1] == 1:
        return True
    return any(work.comes_from(op) for work in call.neighbours for op in _TRANSPOSES)


def short_convolutions(flow: Flow, most_taps: float) -> Iterator[Region]:
    for work, _ in flow.calls:
        if (found := depthwise_filter(work)) and found[1] <= most_taps:
            region = inlined(work, lambda other: depthwise_filter(other) is not None)
            # Shifted reads of a value make Inductor store it, so about one pass over the data stays.
            staged = sum(value.size for value in region.values)
            yield region._replace(saved_us=region.saved_us - flow.cost.pass_over(staged))
