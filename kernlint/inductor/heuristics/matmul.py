"""Candidates for a matmul that Inductor generates as a reduction (`triton.native_matmul`)."""

from __future__ import annotations

from kernlint.inductor.heuristics.request import ConfigRequest, block_name
from kernlint.model.config import LaunchConfig

# XBLOCK, YBLOCK, R0_BLOCK, warps, stages
_TILES = (
    (32, 32, 16, 2, 1), (32, 32, 128, 4, 2), (32, 64, 32, 8, 5), (64, 32, 32, 8, 5), (64, 32, 128, 4, 5),
    (64, 64, 16, 4, 2), (64, 64, 32, 4, 2), (64, 64, 64, 8, 3), (64, 64, 128, 4, 5), (64, 128, 32, 4, 3),
    (64, 128, 32, 8, 4), (64, 128, 64, 4, 3), (64, 128, 128, 4, 4), (128, 64, 32, 4, 3), (128, 64, 32, 8, 4),
    (128, 128, 32, 8, 2), (128, 128, 32, 4, 3), (128, 128, 64, 4, 3), (128, 128, 64, 8, 5),
)  # fmt: skip
_LARGEST_TENSOR = 1 << 20  # Triton's limit on the elements of one block


def native_matmul(request: ConfigRequest, persistent: bool) -> list[LaunchConfig]:
    batch = {block_name(axis): 1 for axis in request.tile_axes[2:]}
    row = request.count("native_matmul_persistent_rblock") or max(request.rnumel, 16)
    configs = []
    for x, y, r, warps, stages in _TILES:
        while persistent and request.version >= (2, 13) and x * y * row > _LARGEST_TENSOR and max(x, y) > 16:
            x, y = (x // 2, y) if x >= y else (x, y // 2)
        loop = {} if persistent else {"R0_BLOCK": r}
        configs.append(LaunchConfig({"XBLOCK": x, "YBLOCK": y, **batch, **loop}, warps, stages))
    return configs
