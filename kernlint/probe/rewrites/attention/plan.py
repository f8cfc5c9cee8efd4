"""Chooses the kernel for a site: torch's own where no mask is left, and otherwise ours."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from .. import rates
from ..nodes import example, hint, surely
from ..replacement import GraphCall, LeftAlone, Replacement
from . import functions
from .configs import WIDEST_HEAD_BYTES
from .contexts import backends
from .costs import AttentionCosts
from .heads import Heads
from .masks import fixed_mask
from .operands import unexpanded
from .site import AttentionSite, ScoreTerm

_UNKNOWN_DENSITY = 0.5  # of a mask that only the GPU will see
_BUSY_PROGRAMS, _LEAST_SPLIT = 256, 512
_MOST_DROPOUT_BITS = 1 << 33
_BY_HAND = "attention by hand became one kernel"
_UNFUSED = "attention that torch could not fuse became one kernel"


def replacement_for(site: AttentionSite) -> Replacement | None:
    if not site.batch:
        return None
    costs = AttentionCosts(site)
    for terms in site.terms:
        terms[:] = [replace(term, node=unexpanded(term.node, site.result)) for term in terms]
    heads = Heads(site)
    if not (site.masks or site.biases or costs.is_unfused or heads.repeated_elements):
        return None
    _check(site, costs)
    fixed = {term: fixed_mask(term, site.result) for term in (*site.masks, *site.biases)}
    is_plain = site.cap is None and not site.sinks
    if is_plain and all(each and (each.is_causal or each.hides_nothing) for each in fixed.values()):
        is_causal = site.is_causal or any(each and each.is_causal for each in fixed.values())
        call, summary, gain_us = _by_torch(site, heads, costs, is_causal)
    else:
        idle = {term for term, each in fixed.items() if each and each.hides_nothing}
        for terms in (site.masks, site.biases):
            terms[:] = [term for term in terms if term not in idle]
        density = min(each.density if each else _UNKNOWN_DENSITY for each in fixed.values()) if fixed else 1
        call, summary, gain_us = _by_tiles(site, heads, costs, density)
    gain_us += rates.moving_us(2 * heads.repeated_elements * example(site.result).itemsize)
    return Replacement(site.result, heads.result(call), summary, gain_us, site.by_hand)


def _check(site: AttentionSite, costs: AttentionCosts) -> None:
    result = example(site.result)
    if result.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise LeftAlone(f"no fused kernel takes {result.dtype}")
    if result.is_cuda and (torch.version.hip or torch.cuda.get_device_capability(result.device)[0] < 8):
        raise LeftAlone("the kernels need an NVIDIA card from Ampere on")
    if not site.scale > 0 or not 0 <= site.dropout < 1:
        raise LeftAlone("its scale is not positive, or it drops every weight")
    if site.row_factors and result.dtype == torch.float16:
        raise LeftAlone("the scores are multiplied by a tensor, which could overflow float16 in the queries")
    if not costs.scores:
        raise LeftAlone("a size is 0, or depends on the data")
    # A fused kernel rounds more than MATH does, and torch falls back on MATH where no other takes the call.
    allowed = backends(site.result)
    is_square = surely(site.q.value.shape[-2] == site.k.value.shape[-2])
    if allowed <= {"MATH"} or ("MATH" not in allowed and (site.by_hand or not is_square)):
        raise LeftAlone("the program restricts the kernels that attention may use")


def _by_torch(
    site: AttentionSite, heads: Heads, costs: AttentionCosts, is_causal: bool
) -> tuple[GraphCall, str, float]:
    if site.by_hand and any(int(each.value.shape[-1]) % 8 for each in (site.q, site.v)):
        raise LeftAlone("the size of a head is no multiple of 8")
    dtype = example(site.result).dtype
    call = GraphCall(functions.by_torch, (*heads.operands, dtype, site.scale, site.dropout, is_causal))
    gain_us = costs.as_it_is_us() - costs.by_torch_us(is_causal)
    if site.by_hand:
        return call, _BY_HAND, gain_us
    if site.masks or site.biases:
        return (
            call,
            "a fixed mask became is_causal" if is_causal else "a mask that hides nothing is gone",
            gain_us,
        )
    if costs.is_unfused:
        return call, _UNFUSED, gain_us
    return call, "key and value heads are no longer repeated", 0.0


def _by_tiles(
    site: AttentionSite, heads: Heads, costs: AttentionCosts, density: float
) -> tuple[GraphCall, str, float]:
    dtype = example(site.result).dtype
    # The terms that say which tiles to skip. A learnt one has a gradient in all of them.
    skipping = site.masks or [term for term in site.biases if not example(term.node).requires_grad]
    biases = [term for term in site.biases if term not in skipping]
    shapes = [(1, 1, *example(term.node).shape)[-2:] for term in skipping]
    if site.is_causal:
        raise LeftAlone("it has both a mask and is_causal")
    if max(int(each.value.shape[-1]) for each in (site.q, site.v)) * dtype.itemsize > WIDEST_HEAD_BYTES:
        raise LeftAlone("its heads are too wide for the kernel")
    if site.dropout and costs.scores > _MOST_DROPOUT_BITS:
        raise LeftAlone("its dropout mask would take over 1 GiB")
    if skipping and all(surely(columns == 1) for _, columns in shapes):
        raise LeftAlone("its mask is the same for every key")
    fill = site.fill if site.masks else None
    if site.masks:
        mask = GraphCall(
            functions.visible, (list(map(heads.term, skipping)), [term.hides for term in skipping])
        )
    else:
        mask = _sum(skipping, heads)
    summary = GraphCall(functions.summarized, (mask, bool(biases), fill is not None)) if skipping else None
    options = {
        "dtype": dtype,
        "scale": site.scale,
        "dropout": site.dropout,
        "fill": fill,
        "cap": site.cap,
        "one_row": bool(skipping) and all(surely(rows == 1) for rows, _ in shapes),
        "sink": heads.term(site.sinks[0]) if site.sinks else None,
        "empty_is_nan": bool(site.by_hand) and not site.sinks,
        "splits": _splits(site, heads),
    }
    skips = skipping and not (biases and (fill is not None or not site.masks))
    gain_us = costs.as_it_is_us() - costs.by_tiles_us(density if skips else 1, bool(biases or site.cap))
    text = (
        _BY_HAND if site.by_hand else _UNFUSED if costs.is_unfused else "attention now skips what is masked"
    )
    return (
        GraphCall(
            functions.by_tiles, (*heads.operands, _sum(biases, heads) if biases else None, summary), options
        ),
        text,
        gain_us,
    )


def _sum(terms: list[ScoreTerm], heads: Heads) -> GraphCall:
    factors, dtypes = [term.factor for term in terms], [term.dtype for term in terms]
    return GraphCall(functions.summed, (list(map(heads.term, terms)), factors, dtypes))


def _splits(site: AttentionSite, heads: Heads) -> int:
    """With few queries, as in decoding, the keys are shared out so that the GPU is busy."""
    if example(site.result).requires_grad or site.dropout or not surely(site.q.value.shape[-2] <= 16):
        return 1
    keys, size = map(hint, site.k.value.shape[-2:])
    programs = heads.key_elements // (keys * size)
    return max(1, min(math.ceil(_BUSY_PROGRAMS / programs), keys // _LEAST_SPLIT))
