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

from collections.abc import Iterator

from kernlint.analysis.patterns.regions import cost_of, in_both_passes, places
from kernlint.analysis.patterns.scores import Scores, stored_scores
from kernlint.rule import Finding, GraphAnalysis, Options, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape
from kernlint_rules._blockers import BLOCKERS, offers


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
        blocker, backward = BLOCKERS[first.blocker], sum(scores.is_backward for scores in group)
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
            offers=offers(first, analysis.graph),
            data={"blocker": first.blocker, "shape": first.shape, "head_width": first.width, "bytes": size},
        )
