"""What a command needs around it to run for a card that is not there."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kernlint.cache import cache_root
from kernlint.files import write_atomically
from kernlint.inductor.features import FAKE_CAPTURE
from kernlint.model.device import Card
from kernlint.runtime import preload


def inductor_cache() -> Path:
    """Apart from the user's own, so that nothing from a card that is not there is ever found in it."""
    return cache_root().absolute() / "inductor"


def fake_settings(card: Card, world_size: int | None, make_up: bool = False) -> dict[str, Any]:
    """Of the probe's plug-in `fake`."""
    described = {
        **asdict(card),
        "shared_per_block_optin": card.shared_per_block_optin,
        "oldest_torch": FAKE_CAPTURE.since,
        "compiler": preload.compiler(),
    }
    return {"card": described, "world_size": world_size, "make_up": make_up}


def fake_environment(card: Card, env: Mapping[str, str | None], scratch: Path) -> dict[str, str | None]:
    # Scripts run nvidia-smi for their logs, and fail if there is none.
    script = scratch / "bin" / "nvidia-smi"
    script.parent.mkdir()
    write_atomically(script, f"#!/bin/sh\necho {shlex.quote(f'GPU 0: {card.product}')}\n")
    script.chmod(0o700)
    path = (env.get("PATH") or os.environ.get("PATH", os.defpath)) + os.pathsep + str(script.parent)
    seed = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}
    return {
        **seed,
        **env,
        "TORCHINDUCTOR_CACHE_DIR": str(inductor_cache()),
        "TRITON_CACHE_DIR": None,
        "PATH": path,
    }
