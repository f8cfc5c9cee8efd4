"""Reads a call of `scaled_dot_product_attention`."""

from __future__ import annotations

import torch
from torch.fx import Node

from ..nodes import arguments, example
from .site import AttentionSite, Operand, Term, number


def read_fused(node: Node) -> AttentionSite:
    given = arguments(node, "query key value attn_mask dropout_p is_causal scale enable_gqa")
    result = example(node)
    site = AttentionSite(
        node,
        *(Operand(given.query), Operand(given.key), Operand(given.value)),
        batch=tuple(result.shape[:-2]),
        scale=int(example(given.query).shape[-1]) ** -0.5 if given.scale is None else number(given.scale),
        dropout=number(given.dropout_p or 0),
        is_causal=bool(example(given.is_causal)),
    )
    if given.attn_mask is not None and example(given.attn_mask).dtype == torch.bool:
        site.masks.append(Term(given.attn_mask, site.batch))
    elif given.attn_mask is not None:
        dtype = example(given.attn_mask).dtype
        # Autocast rounds the mask as it does the queries. Otherwise it may be float32 beside narrow queries.
        is_cast = result.dtype != example(given.query).dtype or _is_autocast(node)
        site.biases.append(Term(given.attn_mask, site.batch, dtype=result.dtype if is_cast else dtype))
    return site


def _is_autocast(node: Node) -> bool:
    device = example(node).device.type
    states = [torch.is_autocast_enabled(device)]
    for earlier in node.graph.nodes:
        if earlier is node:
            break
        if earlier.target is torch.amp._enter_autocast:
            given = arguments(earlier, "device dtype enabled")
            states.append(given.enabled is not False if given.device == device else states[-1])
        elif earlier.target is torch.amp._exit_autocast and len(states) > 1:
            states.pop()
    return bool(states[-1])
