"""Attention is given a query x key mask that it could do without.

## What it does

It finds a fused attention call whose mask the graph builds in full, and works out the mask at sample
positions. The cost is the time that the forward and backward calls spend on reading it, and on blocks of
scores that it hides whatever the inputs are. A boolean mask that arrives whole is a note, since a dump does
not show its contents.

## Why it is bad

A mask rules out the flash kernel. The kernel that runs instead reads the mask for every head, and computes
every block of scores, even those that are masked out entirely.

## Example

```python
at = torch.arange(length, device="cuda")
F.scaled_dot_product_attention(q, k, v, at[:, None] >= at)
```

With 4 x 16 heads of 4,096 tokens this took 1.65 ms and 384 MiB on an H200. `is_causal=True` took 0.47 ms
and 256 MiB.

## Remedies

- For a causal mask, pass `is_causal=True` and no mask.
- For a window, packed documents or any other rule, use `flex_attention` with a block mask, which skips
  masked blocks.
- Under `torch.compile`, Hugging Face's models build such a mask in case sequences are packed. Choose
  `attn_implementation="flex_attention"` or `"flash_attention_2"`.

## Not reported

Padding masks, learned biases, and masks that are broadcast over queries.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.masks import dense_masks
from kernlint.model.finding import Confidence
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape

_WORTH_SKIPPING = 0.4  # of the scores; flex_attention is slower than cuDNN on those that it does compute
_FLEX = "use flex_attention with a block mask"
_CAUSAL = "pass is_causal=True and no mask"
_WORDING: dict[str, tuple[str, str, Confidence]] = {
    "causal": ("is causal", _CAUSAL, "high"),
    "open": ("hides nothing", "pass no mask", "high"),
    "positional": ("depends on no input", f"{_CAUSAL} if it is causal; else {_FLEX}", "medium"),
    "documents": ("keeps documents apart", f"{_FLEX}, or attention over packed sequences", "medium"),
    "given": ("arrives as an input", f"if it is always causal, {_CAUSAL}; else {_FLEX}", "low"),
}


@rule(
    "dense-attention-mask",
    replaces="subgraph",
    options={"min-length": Option(128, "Leave out attention over fewer queries or keys than this.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = dense_masks(analysis.flow, options["min-length"])
    for (kind, size), uses in by_cause(found, lambda use: (use.kind, format_shape(use.shape[-2:]))).items():
        first, mask, (what, remedy, confidence) = uses[0], uses[0].mask, _WORDING[kind]
        made = {use.mask for use in uses if not use.mask.is_given}
        written = sum(work.time_for(each.size) for each in made for work in each.writers)
        can_go = kind in ("causal", "open")
        lost = written + sum(use.lost_us for use in uses) if can_go or first.skippable else None
        hidden = f"the mask hides at least {first.skippable:.0%} of the blocks, which are computed anyway"
        yield finding(
            "warning" if can_go or first.skippable >= _WORTH_SKIPPING else "note",
            confidence,
            f"attention reads a dense {size} mask that {what}",
            cause=f"{kind} {size}",
            at=(use.at() for use in uses),
            cost=Cost(lost, analysis.flow.drop_without(made)),
            details=(
                f"{mask} takes {format_bytes(mask.size)} (line {mask.buffer.location.line})",
                f"read by {first.attention.work.name}, which cannot skip masked blocks",
                hidden if first.skippable else None,
            ),
            offers=[Remedy("source", remedy)],
            data={
                "pattern": kind,
                "shape": first.shape,
                "bytes": mask.buffer.bytes,
                "calls": len(uses),
                "skippable_share": round(first.skippable, 2),
            },
        )
