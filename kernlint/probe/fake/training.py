"""Stand-ins for the parts of a training loop that need other ranks, or the values of gradients."""

from __future__ import annotations

import functools
import inspect
import os
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ..capture.assumptions import assume
from ..hooks import patch, when_imported
from . import collectives, reading
from .launchers import become_rank_0


class NeedsLauncher(Exception):
    """The program expects torchrun to have told it how many ranks there are."""


def install() -> None:
    torch.amp.GradScaler._maybe_opt_step = _step_without_overflow
    if dist.is_available():
        _fake_process_groups()
        _stand_in_for_ddp_reducer()
        when_imported(
            "torch._dynamo.backends.distributed", lambda ddp: patch(ddp.SubmodCompiler, "run", _trace)
        )
        torch.nn.modules.batchnorm.sync_batch_norm = types.SimpleNamespace(apply=_normalize_alone)


def _trace(run: Any, compiler: Any, *inputs: Any, **options: Any) -> Any:
    """DDP splits a graph at its buckets, and takes any fake input of it for one of Dynamo's own."""
    convert = functools.partial(torch._dynamo.utils.to_fake_tensor, fake_mode=compiler.fake_mode)
    return run(compiler, *(convert(x) if reading.is_the_programs(x) else x for x in inputs), **options)


@torch.compiler.disable
def _normalize_alone(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *_: Any) -> Any:
    assume("SyncBatchNorm ran as BatchNorm outside compiled code, with no communication")
    return torch.nn.functional.batch_norm(x, mean, variance, weight, bias, training=True)


def _step_without_overflow(_scaler: Any, optimizer: Any, _state: Any, *args: Any, **kwargs: Any) -> Any:
    assume("GradScaler found no overflow")
    return optimizer.step(*args, **kwargs)


def _fake_process_groups() -> None:
    from torch.distributed import device_mesh, distributed_c10d
    from torch.testing._internal.distributed.fake_pg import FakeStore

    real_init, real_new_group = dist.init_process_group, dist.new_group

    def start(size: int) -> None:
        if os.environ.get("WORLD_SIZE") != str(size):
            become_rank_0(size)
        real_init("fake", rank=0, world_size=size, store=FakeStore())
        assume(f"this is rank 0 of {size}, in a fake process group (--world-size)")

    def init_process_group(*args: Any, **kwargs: Any) -> None:
        if not dist.is_initialized():
            stated = inspect.signature(real_init).bind(*args, **kwargs).arguments.get("world_size", -1)
            size = stated if stated > 0 else int(os.environ.get("WORLD_SIZE", 0))
            if not size:
                raise NeedsLauncher
            start(size)

    def new_group(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(real_new_group).bind(*args, **kwargs).arguments
        return real_new_group(given.get("ranks"), backend="fake", group_desc=given.get("group_desc"))

    def set_up_mesh(set_up: Any, mesh: Any) -> Any:
        if not dist.is_initialized():
            start(mesh.size())
        return set_up(mesh)

    patch(device_mesh.DeviceMesh, "_setup_world_group_and_device", set_up_mesh)
    for module in (dist, distributed_c10d, device_mesh):
        module.init_process_group, module.new_group = init_process_group, new_group
    for function in collectives.OF_OBJECTS:
        vars(dist)[function.__name__] = vars(distributed_c10d)[function.__name__] = function
    dist.get_backend = lambda group=None: dist.Backend.NCCL  # scripts choose their device by it
    dist.monitored_barrier = lambda *_args, **_kwargs: None


class _Inert:
    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def __getattr__(self, _name: str) -> Callable[..., None]:
        return lambda *_args, **_kwargs: None


class _Logger(_Inert):
    def _get_ddp_logging_data(self) -> Any:
        return types.SimpleNamespace(strs_map={}, ints_map={})


class _Reducer(_Inert):
    """DDP's reducer is C++ that needs real memory. This holds its buckets, and reduces each when full."""

    def __init__(self, parameters: list[Any], _indices: Any, _limits: Any, group: Any, *options: Any) -> None:
        _sparse, most_bytes, _find_unused, self._gradients_are_views = options[:4]
        self._group = group
        self._waiting: list[int] = []  # for each bucket, the gradients still to come in this backward pass
        buckets: list[list[Any]] = []
        filled = most_bytes
        for parameter in reversed(parameters):
            if filled >= most_bytes or parameter.dtype != buckets[-1][0].dtype:
                buckets.append([])
                filled = 0
            buckets[-1].append(parameter)
            filled += parameter.nbytes
        self._sizes = [len(bucket) for bucket in buckets]
        self._buckets = [bucket[0].new_empty(sum(map(torch.numel, bucket))) for bucket in buckets]
        for index, bucket in enumerate(buckets):
            start = 0
            for parameter in bucket:
                hook = functools.partial(_Reducer._ready, weakref.ref(self), index, start)
                parameter.register_post_accumulate_grad_hook(hook)
                start += parameter.numel()

    def prepare_for_backward(self, _outputs: Any) -> None:
        self._waiting = list(self._sizes)

    @staticmethod
    def _ready(reference: weakref.ref[_Reducer], index: int, start: int, parameter: Any) -> None:
        if (reducer := reference()) is None or not any(reducer._waiting):
            return
        bucket = reducer._buckets[index]
        if reducer._gradients_are_views:
            parameter.grad = bucket.as_strided(parameter.shape, parameter.stride(), start)
        reducer._waiting[index] -= 1
        if not reducer._waiting[index]:
            dist.all_reduce(bucket, group=reducer._group, async_op=True)


def _stand_in_for_ddp_reducer() -> None:
    from torch.nn.parallel import distributed

    dist.Reducer, dist.Logger = _Reducer, _Logger
    dist._register_comm_hook = dist._register_builtin_comm_hook = lambda *_: None
    distributed._verify_param_shape_across_processes = lambda *_args, **_kwargs: None
    distributed._sync_module_states = lambda *_args, **_kwargs: None
    distributed.DistributedDataParallel._distributed_broadcast_coalesced = lambda *_args, **_kwargs: None
