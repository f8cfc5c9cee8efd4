"""Settings of the process that decide what its work costs."""

from __future__ import annotations

import os
import sys


def matmul_precision() -> str:
    torch = sys.modules["torch"]
    try:
        return str(torch.get_float32_matmul_precision())
    except RuntimeError:  # the program has used the newer `fp32_precision`, and torch refuses a mixture
        return "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"


def expandable_segments() -> bool:
    """Whether the allocator maps pages as it needs them, and so is not tied to its first segments."""
    names = (f"{kept}PYTORCH_{old}ALLOC_CONF" for old in ("CUDA_", "") for kept in ("", "KERNLINT_"))
    options = next(filter(None, map(os.environ.get, names)), "")
    return "expandable_segments:True" in options.replace(" ", "")


def group_sizes() -> dict[str, int]:
    """The ranks of each process group, by its name."""
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    return {str(name): group.size() for group, name in world.pg_names.items()} if world else {}
