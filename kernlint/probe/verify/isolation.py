"""Keeping a run apart from other runs and from the outside, whatever its script sets."""

from __future__ import annotations

import functools
import os
import random
from collections.abc import Callable
from typing import Any

import torch

from .. import bootstrap
from ..hooks import when_imported, wrap

_SAVERS = {
    "torch": "save",
    "torch.distributed.checkpoint.state_dict_saver": "_save_state_dict",
    "safetensors.torch": "serialize_file",
}


def use_caches(variables: dict[str, str]) -> None:
    """Scripts choose cache folders in the shell, or in Python on either side of `import torch`."""
    os.environ.update(variables)
    when_imported("torch._dynamo", lambda _: os.environ.update(variables))


def seed(base: int) -> None:
    number = base + (bootstrap.rank() or 0)
    random.seed(number)
    torch.manual_seed(number)
    when_imported("numpy.random", lambda module: module.seed(number))


def before_a_checkpoint(callback: Callable[..., object]) -> None:
    for module, name in _SAVERS.items():
        when_imported(module, functools.partial(wrap, name=name, before=callback))


def disable_wandb() -> None:
    """An explicit `mode=` would win over WANDB_MODE."""

    def patch(wandb: Any) -> None:
        if init := getattr(wandb, "init", None):  # its log folder imports under the same name
            wandb.init = functools.wraps(init)(lambda *a, **k: init(*a, **{**k, "mode": "disabled"}))

    os.environ["WANDB_MODE"] = "disabled"
    when_imported("wandb", patch)
