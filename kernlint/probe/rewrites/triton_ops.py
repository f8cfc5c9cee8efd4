"""Triton kernels that Inductor launches itself, which costs the host far less than an opaque custom op."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from . import NAMESPACE
from .nodes import hint

_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # torch cannot trace an interpreted kernel
_analyses: dict[Any, dict[Any, Any]] = {}  # by the function of each of our kernels, and then by its arguments


def triton_op(function: Callable[..., Any]) -> Any:
    """For a function that allocates its result and fills it by `launch`. Its sizes may be symbolic."""
    name = f"{NAMESPACE}::{function.__name__.lstrip('_')}"
    if not _INTERPRETED:
        return torch.library.triton_op(name, function, mutates_args=())
    opaque = torch.library.custom_op(name, function, mutates_args=())
    opaque.register_fake(function)
    return opaque


def launch(kernel: Any, programs: Any, *args: Any, **constants: Any) -> None:
    if not _INTERPRETED:
        _analyses.setdefault(kernel.fn, {})
        torch.library.wrap_triton(kernel)[(programs,)](*args, **constants)
    elif not is_fake(args[0]):
        kernel[(programs,)](*args, **constants)


def analyze_once(analyze: Any, kernel: Any, kwargs: dict[str, Any], *rest: Any) -> Any:
    """To learn what a kernel writes, torch builds it four times for each site, however alike they are."""
    function = getattr(kernel, "base_fn", None) or getattr(kernel, "fn", None)  # autotuners have the first
    if (known := _analyses.get(function)) is None:
        return analyze(kernel, kwargs, *rest)
    key = frozenset((name, str(getattr(value, "dtype", value))) for name, value in kwargs.items())
    if key not in known:
        known[key] = analyze(kernel, kwargs, *rest)
    return copy.deepcopy(known[key])


def block_for(size: Any, most: int) -> int:
    """A power of two that covers the size, within what `tl.dot` takes."""
    return max(16, min(most, 1 << (hint(size) - 1).bit_length()))


def blocks(size: Any, block: int) -> Any:
    return (size + block - 1) // block
