"""The plug-in that lets a program run and compile for a GPU that is not there.

If it cannot be installed the program must not go on, since it would then run for real.
"""

from __future__ import annotations

import contextlib
import os
import random
import re
import sys
from collections.abc import Iterator
from typing import Any

from .. import bootstrap, events
from ..hooks import when_imported
from ..target import TargetError


def before_torch(settings: dict[str, Any]) -> None:
    from . import device

    with _or_give_up():
        device.load(settings["card"])


def install(settings: dict[str, Any]) -> None:
    from . import launchers

    with _or_give_up():
        launchers.install(settings["world_size"])
        if _is_torchrun():  # which is spared the seconds that the rest takes to import
            return
        from . import (
            cuda,
            device,
            host_kernels,
            hub_kernels,
            inductor,
            lazy_modules,
            made_up,
            modules,
            own_kernels,
            saving,
            tensors,
            training,
        )

        events.start_faking()
        device.give_triton_a_driver(settings["card"])
        for part in (
            cuda,
            inductor,
            training,
            modules,
            lazy_modules,
            saving,
            host_kernels,
            hub_kernels,
            own_kernels,
            tensors,
        ):
            part.install()
        if settings["make_up"]:
            made_up.install()
        _seed()


def _seed() -> None:
    """Two captures of a program that draws its sizes must agree. Its own seeds come later, and win."""
    random.seed(0)
    sys.modules["torch"].default_generator.manual_seed(0)
    when_imported("numpy.random", lambda module: module.seed(0))


def _is_torchrun() -> bool:
    return any(re.search(r"(^|/)torchrun$|^torch\.distributed\.(run|launch)$", w) for w in sys.orig_argv[1:3])


@contextlib.contextmanager
def _or_give_up() -> Iterator[None]:
    try:
        yield
    except TargetError as error:
        bootstrap.give_up(str(error))
    except Exception as error:
        if os.environ.get("KERNLINT_DEBUG"):
            sys.__excepthook__(type(error), error, error.__traceback__)
        bootstrap.give_up(f"cannot stand in for a GPU with this torch: {type(error).__name__}: {error}")
