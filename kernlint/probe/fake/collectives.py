"""The other ranks of a fake group hold the same values as this one."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from ..capture.assumptions import assume
from . import stand_ins, values

_last_sent: list[Any] = []


def follow(op: Any, args: Any) -> None:
    """After a collective of `torch.distributed`, give what it wrote its values."""
    name = op.overloadpacket.__name__
    if name in ("allgather_", "_allgather_base_", "gather_"):
        source = values.tensors_in(args[1])[0]
        for output in values.tensors_in(args[0]):
            _fill(output, source, output.numel() // max(source.numel(), 1))
    elif name in ("allreduce_", "reduce_"):
        adds = args[2].op() == int(dist.ReduceOp.SUM.value)
        for tensor in filter(values.is_known, args[0] if adds else ()):
            if values.of(tensor).dtype.is_signed:
                values.of(tensor).detach().mul_(dist.ProcessGroup.unbox(args[1]).size())
    elif name == "alltoall_base_":
        _exchange(args[0], args[1], dist.ProcessGroup.unbox(args[2]).size(), args[4])
    elif name not in ("broadcast_", "barrier", "send"):
        values.forget(values.tensors_in(args[0]))


def follow_functional(op: Any, args: Any, result: Any) -> bool:
    """The same for a functional collective. False if its values are unknown."""
    name = op.overloadpacket.__name__
    if not isinstance(args[0], torch.Tensor) or not values.is_known(args[0]):
        return False
    if name in ("wait_tensor", "_wrap_tensor_autograd", "broadcast", "all_gather_into_tensor"):
        _fill(result, args[0], result.numel() // max(args[0].numel(), 1))
    elif name == "all_to_all_single":
        _exchange(result, args[0], len(args[2]), args[2])
    elif name == "all_reduce" and args[1] in ("sum", "avg", "max", "min"):
        group = distributed_c10d._resolve_process_group(args[2]) if isinstance(args[2], str) else args[2]
        values.keep(result, values.of(args[0]).detach() * (group.size() if args[1] == "sum" else 1))
    else:
        return False
    return values.is_known(result)


def _exchange(output: Any, source: Any, ranks: int, splits: list[int]) -> None:
    """Each rank sends rank 0 the first part of what it holds."""
    if values.is_known(source):
        _fill(output, values.of(source)[: splits[0] if splits else len(source) // ranks], ranks)
    else:
        _fill(output, source, 0)


def _fill(output: Any, source: Any, copies: int) -> None:
    if values.is_known(source) and output.numel() == copies * source.numel():
        values.keep(output, values.of(source).detach().flatten().repeat(copies).view(output.shape))
    else:
        values.forget([output])
        stand_ins.set_typical(output, stand_ins.typical(source))


def all_gather_object(object_list: list[Any], obj: Any, *_args: Any, **_kwargs: Any) -> None:
    object_list[:] = [obj] * len(object_list)


def gather_object(obj: Any, object_gather_list: list[Any] | None = None, *_args: Any, **_kwargs: Any) -> None:
    all_gather_object(object_gather_list or [], obj)


def broadcast_object_list(*_args: Any, **_kwargs: Any) -> None:
    pass


def scatter_object_list(
    scatter_object_output_list: list[Any], scatter_object_input_list: Any = None, *_args: Any, **_kwargs: Any
) -> None:
    scatter_object_output_list[:1] = (scatter_object_input_list or [None])[:1]


def send_object_list(object_list: list[Any], *_args: Any, **_kwargs: Any) -> None:
    _last_sent[:] = object_list


def recv_object_list(object_list: list[Any], *_args: Any, **_kwargs: Any) -> int:
    """The stages of a pipeline pass on the shapes of their results this way."""
    assume(
        "objects from other ranks, such as the shapes of a pipeline stage, were those that rank 0 last sent"
    )
    object_list[: len(_last_sent)] = _last_sent[: len(object_list)]
    return 1


OF_OBJECTS = (
    *(all_gather_object, gather_object, broadcast_object_list, scatter_object_list),
    *(send_object_list, recv_object_list),
)
