"""Lets a program save checkpoints of fake tensors and load them again.

They hold shapes and no values. The sandbox keeps them from the user's files.
"""

from __future__ import annotations

import concurrent.futures
import functools
import json
import struct
import sys
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from ..capture import assumptions
from ..hooks import patch, when_imported
from . import reading


def install() -> None:
    patch(FakeTensor, "__reduce_ex__", _reduce_to_shape)
    torch.serialization.add_safe_globals([from_shape])
    when_imported("safetensors.torch", lambda module: patch(module, "save_file", _save_only_the_header))
    when_imported("torch.distributed.checkpoint", _skip_distributed_checkpoints)


def _reduce_to_shape(reduce: Any, tensor: Any, protocol: int) -> Any:
    """A data loader's workers send their batches this way too."""
    if not reading.is_the_programs(tensor):
        return reduce(tensor, protocol)
    form = tuple(tensor.shape), tensor.stride(), tensor.dtype, str(tensor.device)
    return from_shape, (*form, tensor.requires_grad, isinstance(tensor, torch.nn.Parameter))


def from_shape(shape: Any, stride: Any, dtype: Any, device: str, trained: bool, is_parameter: bool) -> Any:
    with torch._C._DisableTorchDispatch():
        empty = torch.empty_strided(shape, stride, dtype=dtype, device="meta")
    tensor = FakeTensor(reading.mode, empty, torch.device(device))
    return torch.nn.Parameter(tensor, trained) if is_parameter else tensor.requires_grad_(trained)


def _save_only_the_header(save: Any, tensors: Any, filename: Any, metadata: Any = None, **more: Any) -> None:
    """safetensors reads a tensor's memory from Rust. The rest of the file is a hole, which takes no room."""
    if all(type(tensor) is torch.Tensor for tensor in tensors.values()):
        save(tensors, filename, metadata, **more)
        return
    names = {dtype: name for name, dtype in sys.modules["safetensors.torch"]._TYPES.items()}
    header, end = {"__metadata__": metadata or {}}, 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        start, end = end, end + tensor.numel() * tensor.element_size()
        header[name] = {"dtype": names[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(filename, "wb") as file:
        file.truncate(file.write(struct.pack("<Q", len(text)) + text) + end)


def _skip_distributed_checkpoints(module: Any) -> None:
    """They wait for every rank's plan, and may go to a remote store."""
    done: concurrent.futures.Future[None] = concurrent.futures.Future()
    done.set_result(None)
    saver = sys.modules[f"{module.__name__}.state_dict_saver"]
    for name, result in (("save", None), ("save_state_dict", None), ("async_save", done)):
        vars(module)[name] = vars(saver)[name] = functools.partial(_skip_checkpoint, result)


def _skip_checkpoint(result: Any, /, *_args: Any, **_kwargs: Any) -> Any:
    assumptions.assume(f"{assumptions.here()} saves a distributed checkpoint, which was not written")
    return result
