"""Convolutions that are faster as a matmul, as a sum of shifts, with fewer taps, or in another layout."""

from __future__ import annotations

from torch.fx import Node

from ..choice import best
from ..replacement import Matcher, Replacement
from . import batch_norms, calls, channels_last, depthwise, long_filters, patches


def _match(node: Node) -> Replacement | None:
    if not (convolution := calls.read(node)):
        return None
    forms = (form.match(convolution) for form in (patches, depthwise, long_filters))
    return best(*forms) or best(channels_last.match(convolution))


MATCHERS: dict[str, Matcher] = {**dict.fromkeys(calls.OPS, _match), "batch_norm": batch_norms.match}
