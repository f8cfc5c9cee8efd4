"""How long bytes take between cards, and between a card and its host, from the links' stated speeds."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kernlint.analysis.cost.prediction import Prediction
from kernlint.model.device import Card
from kernlint.model.graph import Call, Tensor, tensors_in, total_bytes
from kernlint.text import format_bytes

UNMEASURED = "Times of collectives come from the links' stated speeds, with no measurement behind them"

# As NCCL's own model has them, in its topo.h and tuning.cc.
_LINK_SHARE = 0.8  # of the stated speed
_START_US, _HOP_US, _NETWORK_HOP_US = 14, 1.9, 4
_COPY_US = 1
_PAGEABLE_TO_CARD, _PAGEABLE_TO_HOST = 7.4e9, 13e9  # bytes a second, as on the host of an H100
# Each goes round a ring so many times, and a rank keeps its own share to itself or does not.
_RINGS = {
    re.compile(r"all_?reduce"): (2, True),
    re.compile(r"gather|scatter|all_?to_?all"): (1, True),
    re.compile(r"broadcast|reduce|barrier"): (1, False),
}
_POINT_TO_POINT = re.compile(r"i?(?:send|recv)")
_SENDS_NOTHING = re.compile(r"wait|_wrap|monitored|check")
_COMPUTES_TOO = re.compile(r"matmul|_mm$")
_ALL_TO_ALL = re.compile(r"all_?to_?all")


def collective_bytes(call: Call) -> int | None:
    """The larger of what it takes and what it gives."""
    groups = [[tensor.bytes for tensor in tensors_in(group)] for group in (*call.args, call.writes)]
    if call.target.startswith("c10d."):  # these write only what they were given
        groups.pop()
    return max((sum(filter(None, sizes)) for sizes in groups if sizes and None not in sizes), default=None)


def group_size(call: Call, sizes: Mapping[str, int]) -> int | None:
    """`sizes` is by the names of the process groups, one of which is a functional collective's last word."""
    if call.group_size:
        return call.group_size
    if len(call.args) > 2 and re.search("all_gather_into|reduce_scatter_tensor", call.target):
        return call.args[-2] if type(call.args[-2]) is int and call.args[-2] > 0 else None
    return next((sizes.get(word) for word in reversed(call.args) if isinstance(word, str)), None)


def collective(call: Call, sizes: Mapping[str, int], card: Card) -> Prediction | None:
    """A group is taken to fill whole nodes, and one of unknown size to fill one."""
    name = call.target.rpartition(".")[2]
    if _SENDS_NOTHING.match(name):
        return Prediction(0, "transfer", "it sends nothing")
    size, ranks = collective_bytes(call), group_size(call, sizes) or max(card.node_size, 2)
    ring = next((ring for names, ring in _RINGS.items() if names.search(name)), None)
    if size is None or _COMPUTES_TOO.search(name) or not (ring or _POINT_TO_POINT.match(name)):
        return None
    if ranks == 1:
        return Prediction(0, "transfer", "its group has one rank")
    nodes = -(-ranks // card.node_size)
    if ring is None:
        sent, rate, latency = float(size), card.network_bandwidth if nodes > 1 else card.link_bandwidth, 0.0
    else:
        rounds, keeps_its_share = ring
        sent, rate = rounds * size * (1 - keeps_its_share / ranks), card.link_bandwidth
        latency = rounds * ((ranks - nodes) * _HOP_US + (nodes - 1) * _NETWORK_HOP_US)
        if nodes > 1 and _ALL_TO_ALL.search(name):  # most of it leaves the node, by the card's own adapter
            rate = min(rate, card.network_bandwidth * (ranks - 1) / (ranks - card.node_size))
        elif nodes > 1:  # rings side by side leave the node by all its adapters
            rate = min(rate, card.network_bandwidth * card.node_size)
    reason = f"each of {ranks} ranks sends {format_bytes(sent)} at a stated {rate / 1e9:.0f} GB/s"
    return Prediction(_START_US + latency + 1e6 * sent / (_LINK_SHARE * rate), "transfer", reason)


def host_side(call: Call) -> Tensor | None:
    """Of a copy between the host and the card."""
    tensors = (*call.reads, *call.writes)
    if call.target.rpartition(".")[2] not in ("copy_", "_to_copy", "to", "_foreach_copy_", "device_put"):
        return None
    return None if all(t.host for t in tensors) else next((t for t in tensors if t.host), None)


def host_copy(call: Call, on_host: Tensor, card: Card) -> Prediction:
    """Pageable memory is copied through a pinned buffer, at the speed of one of the host's cores."""
    size, rate = total_bytes(call.writes), _LINK_SHARE * card.host_bandwidth
    if on_host.host == "pageable":
        rate = min(rate, _PAGEABLE_TO_HOST if call.writes and call.writes[0].host else _PAGEABLE_TO_CARD)
    reason = f"it copies {format_bytes(size)} between the card and {on_host.host} memory of the host"
    return Prediction(_COPY_US + 1e6 * size / rate, "transfer", reason)
