"""Keeping a run apart from other runs, whatever its script sets."""

from __future__ import annotations

import os
import random

import torch

from .. import bootstrap
from ..hooks import when_imported


def use_caches(variables: dict[str, str]) -> None:
    """Scripts choose cache folders in the shell, or in Python on either side of `import torch`."""
    os.environ.update(variables)
    when_imported("torch._dynamo", lambda _: os.environ.update(variables))


def seed(base: int) -> None:
    number = base + (bootstrap.rank() or 0)
    random.seed(number)
    torch.manual_seed(number)
    when_imported("numpy.random", lambda module: module.seed(number))
