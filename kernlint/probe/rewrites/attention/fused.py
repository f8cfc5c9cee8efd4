"""Reads a call of `scaled_dot_product_attention`."""

from __future__ import annotations

import torch
from torch.fx import Node

from ..nodes import arguments, example
from .contexts import autocast_type
from .site import AttentionOperand, AttentionSite, ScoreTerm, number


def read_fused(node: Node) -> AttentionSite:
    given = arguments(node, "query key value attn_mask dropout_p is_causal scale enable_gqa")
    result = example(node)
    site = AttentionSite(
        node,
        *(AttentionOperand(given.query), AttentionOperand(given.key), AttentionOperand(given.value)),
        batch=tuple(result.shape[:-2]),
        scale=int(example(given.query).shape[-1]) ** -0.5 if given.scale is None else number(given.scale),
        dropout=number(given.dropout_p or 0),
        is_causal=bool(example(given.is_causal)),
    )
    if given.attn_mask is not None and example(given.attn_mask).dtype == torch.bool:
        site.masks.append(ScoreTerm(given.attn_mask, site.batch))
    elif given.attn_mask is not None:
        # Autocast rounds the mask as it does the queries. Otherwise it may be float32 beside narrow queries.
        dtype = result.dtype if autocast_type(node) else example(given.attn_mask).dtype
        site.biases.append(ScoreTerm(given.attn_mask, site.batch, dtype=dtype))
    return site
