"""Opaque operators. `torch.library.custom_op` would wrap each call in Python, which a short step feels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import NAMESPACE

_library = torch.library.Library(NAMESPACE, "FRAGMENT")


def custom_op(fake: Callable[..., Any], schema: str = "", tags: Sequence[Any] = ()) -> Callable[..., Any]:
    """For a function that changes none of its arguments, and is never differentiated."""

    def define(function: Callable[..., Any]) -> Any:
        name = function.__name__.lstrip("_")
        _library.define(name + (schema or torch.library.infer_schema(function, mutates_args=())), tags=tags)
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{NAMESPACE}::{name}", fake, lib=_library)
        return getattr(getattr(torch.ops, NAMESPACE), name).default

    return define
