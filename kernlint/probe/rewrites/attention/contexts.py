"""The context managers that are in force at a node. Dynamo records a call on entry and on exit."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from ..nodes import arguments, op, tensors_in

_FLAGS = {"MATH": "math", "FLASH": "flash", "EFFICIENT": "mem_efficient", "CUDNN": "cudnn"}


def autocast_type(at: Node) -> Any:
    """None where autocast is off."""
    device = tensors_in(at)[0].device.type
    states = [(torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))]
    for node in (node for node in at.graph.nodes if node < at):
        if node.target is torch.amp._enter_autocast:
            given = arguments(node, "device dtype enabled")
            own = (given.enabled is not False, given.dtype or states[-1][1])
            states.append(own if given.device == device else states[-1])
        elif node.target is torch.amp._exit_autocast and len(states) > 1:
            states.pop()
    return states[-1][1] if states[-1][0] else None


def backends(at: Node) -> set[str]:
    """Those that torch's attention may use."""
    switches = [node for node in at.graph.nodes if node < at and op(node) == "sdpa_kernel"]
    if switches:
        return {name.args[0] for name in switches[-1].args[0]}
    return {name for name, flag in _FLAGS.items() if getattr(torch.backends.cuda, f"{flag}_sdp_enabled")()}
