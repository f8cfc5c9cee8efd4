"""Attention stores its query x key scores between two matmuls.

## What it does

It follows a matmul's result through a softmax into a second matmul, and does the same for the gradient. That
is attention written by hand, or `scaled_dot_product_attention` that fell back to its `math` backend. The
finding says what keeps a fused kernel from running, and costs the forward and backward pass together.

## Why it is bad

The scores grow with the square of the length. They are written and read at least twice, and saved for
backward. A fused kernel keeps them in registers. The `math` backend also computes in fp32, and gives no
warning.

## Example

```python
F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)  # heads of 512
```

With 8,192 tokens this took 23.0 ms and 2.38 GiB on an H100. With the keys and values repeated and no
`enable_gqa` it took 5.0 ms and 0.41 GiB.

## Remedies

`kernlint.apply(rewrite=["attention"])` cures attention by hand, with a soft cap too, a mask's strides and
tensors that are not 4-D.

| What blocks the fused kernel | Remedy |
|---|---|
| Nothing: it is written by hand | `scaled_dot_product_attention`, with a bias as `attn_mask` |
| A function of the scores, such as a soft cap | `flex_attention` with a `score_mod` |
| The weights are returned | `need_weights=False`, `output_attentions=False` |
| Shared key heads, in fp32, with a mask, or wider than 256 | Repeat them, or use torch 2.14 or later |
| Tensors that are not 4-D | Reshape to batch x heads x length x width |
| A head width that is not a multiple of 16 bytes | Pad it |
| A last dimension, or a mask's, that is not contiguous | `.contiguous()` |
| float64 | Use float32 or less |

## Not reported

A loss over a vocabulary, an MLP, and matmuls that `max-autotune` turned into templates. Scores with no
softmax are reported only where they are square, and torch has no fused kernel for them.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernlint.analysis.patterns.regions import cost_of, in_both_passes, places
from kernlint.analysis.patterns.scores import Blocker, Scores, stored_scores
from kernlint.inductor import features
from kernlint.inductor.settings import MEMORY_BUDGET, stated
from kernlint.model.finding import Offer
from kernlint.remedy import knobs
from kernlint.rule import Finding, GraphAnalysis, Options, Refusal, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape
from kernlint_rules._remedies import setting


class _Advice(NamedTuple):
    reason: str
    remedy: str | None
    fell_back: bool = True
    is_sure: bool = True
    mended_by: features.Feature | None = None
    is_rewritten: bool = False


_BIAS = (
    "A mask or bias rules out the flash kernel, and a learned one still has its gradient stored: time both."
)
_ASK_TORCH = (
    "call it once under sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]), "
    "and torch names what blocks each"
)
_BLOCKERS: Mapping[Blocker, _Advice] = {
    "nothing": _Advice(
        "it is written as matmuls and a softmax, which Inductor did not recognise as attention",
        "call F.scaled_dot_product_attention on batch x heads x length x width tensors, with any bias or "
        "mask as attn_mask",
        fell_back=False,
        is_rewritten=True,
    ),
    "returned weights": _Advice(
        "the graph returns the attention weights, which no fused kernel gives",
        "if they are not needed, pass need_weights=False or output_attentions=False, and use "
        "F.scaled_dot_product_attention",
        fell_back=False,
        is_sure=False,
    ),
    "score function": _Advice(
        "the scores go through tanh, which scaled_dot_product_attention cannot express",
        "use flex_attention, with that function as its score_mod",
        fell_back=False,
        is_rewritten=True,
    ),
    "no softmax": _Advice("the scores go through no softmax", None, fell_back=False, is_sure=False),
    "unseen": _Advice(
        "the input has only its backward graph, which does not show what blocks a fused kernel",
        "call F.scaled_dot_product_attention, and give kernlint the forward graph if you already do",
        fell_back=False,
        is_sure=False,
    ),
    "float64": _Advice("no fused kernel takes float64", "compute attention in float32 or half precision"),
    "rank": _Advice(
        "the fused kernels take only 4-D tensors",
        "reshape queries, keys and values to batch x heads x length x width",
        mended_by=features.THREE_DIMENSIONAL_ATTENTION,
        is_rewritten=True,
    ),
    "head width": _Advice(
        "with a mask, in float32 or past a width of 256, heads must be a multiple of 16 bytes: "
        "these are {width} wide, in {dtype}",
        "pad the heads with zeros to a multiple of 8, and pass the scale of the unpadded width",
    ),
    "strides": _Advice(
        "the fused kernels need the last dimension of queries, keys and values to be contiguous",
        "call .contiguous() on them",
    ),
    "shared heads": _Advice(
        "key heads are shared (enable_gqa), which needs half precision, a width of at most 256 and, "
        "for flash, no mask: these heads are {width} wide, in {dtype}",
        "drop enable_gqa and repeat the keys and values with repeat_interleave",
        mended_by=features.GQA_IN_EFFICIENT_ATTENTION,
    ),
    "mask": _Advice(
        "it has a mask or bias, whose last dimension must be contiguous: a permuted or expanded one is not",
        f"call .contiguous() on attn_mask; if that is not it, {_ASK_TORCH}",
        is_sure=False,
        is_rewritten=True,
    ),
    "unknown": _Advice(
        "the dump shows nothing that blocks a fused kernel, so the program may have turned them off",
        f"remove any sdpa_kernel(SDPBackend.MATH); or {_ASK_TORCH}",
        is_sure=False,
    ),
}


@rule("unfused-attention", replaces="subgraph")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = in_both_passes(analysis, stored_scores)
    # A backward pass does not show the blocker, so it goes with a forward pass of its shape.
    blockers = {scores.shape: scores.blocker for scores in reversed(found) if not scores.is_backward}

    def cause(scores: Scores) -> str:
        return blockers.get(scores.shape, found[0].blocker) if scores.is_backward else scores.blocker

    for group in by_cause(found, cause).values():
        first = max(group, key=lambda scores: (not scores.is_backward, scores.region.saved_us))
        regions = [scores.region for scores in sorted(group, key=lambda scores: scores is not first)]
        blocker, backward = _BLOCKERS[first.blocker], sum(scores.is_backward for scores in group)
        size = first.region.work[0].outputs[0].size
        how = "fell back to separate matmuls and stores" if blocker.fell_back else "is unfused and stores"
        yield finding(
            "warning",
            "high" if blocker.is_sure and not first.is_biased else "medium",
            f"attention {how} its scores ({format_shape(first.shape)}, {format_bytes(size)})",
            cause=cause(first),
            at=places(regions),
            cost=cost_of(regions),
            details=(
                blocker.reason.format(width=first.width, dtype=first.dtype),
                f"heads of {first.width} in {first.dtype}; {len(group) - backward} forward"
                + (f" and {backward} backward" if backward else "")
                + " a call",
            ),
            offers=_offers(analysis, first),
            data={"blocker": first.blocker, "shape": first.shape, "head_width": first.width, "bytes": size},
        )


def _offers(analysis: GraphAnalysis, scores: Scores) -> Iterator[Offer | None]:
    advice, graph = _BLOCKERS[scores.blocker], analysis.graph
    if advice.is_rewritten and scores.dtype != "float64" and scores.shape[0] > 1:
        yield knobs.rewrite("attention", "run it as one fused kernel", graph)
    if advice.remedy is None:
        yield Refusal("scaled_dot_product_attention and flex_attention: both apply a softmax")
    else:
        yield Remedy("source", advice.remedy, caveat=_BIAS if scores.is_biased else None)
    if advice.mended_by:
        yield features.upgrade(advice.mended_by, graph.release)
    # Where no fused kernel will do, the scores need at least not be kept until the backward pass.
    saves_all = graph.phase == "forward" and stated(MEMORY_BUDGET, graph) in (None, 1)
    if scores.blocker == "no softmax" and saves_all:
        effect = "recomputes scores instead of saving them, trading time for memory"
        yield setting(analysis, MEMORY_BUDGET, 0.5, effect)
