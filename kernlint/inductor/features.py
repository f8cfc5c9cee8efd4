"""What later torch releases added, by name, so that no other package compares versions."""

from __future__ import annotations

from typing import NamedTuple

from kernlint.model.device import Release, Version
from kernlint.model.finding import Remedy


class Feature(NamedTuple):
    since: Version
    instead: str = ""  # what that release does in place of a fault, as the end of "torch 2.16, which ..."

    def surely_in(self, release: Release) -> bool:
        return self.since <= release.oldest

    def maybe_in(self, release: Release) -> bool:
        return self.since <= release.newest

    def __str__(self) -> str:
        return "{}.{}".format(*self.since)


ENABLE_GQA = Feature((2, 5))  # the argument of `scaled_dot_product_attention`
GRAPH_PARTITIONS = Feature((2, 9))  # with them, a dump shows whether CUDA graphs are on
MIX_ORDER = Feature((2, 10), "fuses the two into one kernel; time both")
FAKE_CAPTURE = Feature((2, 11))  # what the probe patches to generate code with no GPU
REWRITING = Feature((2, 11))  # what `rewrite=` is tested on
READ_LIMIT = Feature((2, 13))  # `triton.mix_order_reduction_max_reads`
WIDE_MIX_ORDER = Feature((2, 15))  # a mix-order reduction may have fewer rows than twice its columns
STEADY_SPILLS = Feature((2, 16))  # its compiler seldom gives up on a mix-order kernel and spills everything

# Faults that a later release no longer generates.
GQA_IN_EFFICIENT_ATTENTION = Feature((2, 14), "keeps attention with grouped, wide heads in one fused kernel")
FUSION_ACROSS_RESHAPES = Feature(
    (2, 13), "fuses a reduction with a reader of its input that has another shape"
)
SCAN_CUMPROD_BACKWARD = Feature((2, 12), "computes the gradient of cumprod without unrolling it")
OUTER_PRODUCT_BMM = Feature((2, 12), "turns a batched matmul with K=1 into a multiplication")
THREE_DIMENSIONAL_ATTENTION = Feature((2, 14), "gives attention on 3-D tensors a fused kernel")
IN_PLACE_VIEW_UPDATE = Feature((2, 13), "writes through a view of a whole input in place")
SCALAR_ACCUMULATORS = Feature(
    (2, 15), "gives an online softmax one accumulator a row, and fewer calls of exp"
)

_FIRST_ADVISED = Feature((2, 15))  # the releases from 2.10 to it have most of the wrong results in `faults`


def emulates_read_limit(release: Release) -> bool:
    """Whether only `kernlint.apply` can limit a mix-order kernel's reads."""
    return MIX_ORDER.surely_in(release) and not READ_LIMIT.surely_in(release)


def upgrade(feature: Feature, release: Release) -> Remedy | None:
    """Moving to the release that no longer generates a fault. None if the dump may be from it already."""
    if feature.maybe_in(release):
        return None
    caveat = "Another release generates other code throughout: `kernlint diff` compares the two."
    target = max(feature, _FIRST_ADVISED, key=lambda each: each.since)
    return Remedy("source", f"move to torch {target} or later, which {feature.instead}", caveat=caveat)
