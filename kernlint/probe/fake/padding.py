"""Whether Inductor pads a matmul. On a GPU it times both ways, and a padded copy can set a step's peak."""

from __future__ import annotations

import math
from typing import Any

from torch._inductor.fx_passes import pad_mm

from ..capture.assumptions import assume
from ..rewrites import rates

_LEAST_REUSE = 64  # multiplications for each element; below it, a matmul waits for memory anyway
_MARGIN = 1.1  # Inductor's
# Rounded from the cost model: the first halving of the alignment, each further one, and an eager copy.
_UNALIGNED, _HALVED = 2.4, 1.4
_COPY_PASSES, _TRANSPOSING_PASSES = 5, 11


def padding_pays(match: Any, first: Any, second: Any, *_args: Any, **_kwargs: Any) -> bool:
    """Padding costs copies, and buys fast kernels for a large matmul whose rows start at odd addresses."""
    m, k, n = _hints((*first.shape[-2:], second.shape[-1]))
    wanted, steps = pad_mm.get_alignment_size(first), _hints((n, *first.stride()[-2:], *second.stride()[-2:]))
    if (alignment := math.gcd(wanted, *(step for step in steps if step > 1))) == wanted:
        return False
    aligned_us = rates.multiplying_us(2 * m * k * n, first.dtype)
    copies_us = _copy_us(match, "mat1", first) + _copy_us(match, "mat2", second)
    slowness = _UNALIGNED * _HALVED ** (math.log2(wanted / alignment) - 1)
    is_large = m * k * n > _LEAST_REUSE * (m * k + k * n + m * n)
    pays = is_large and slowness * aligned_us > _MARGIN * (aligned_us + copies_us)
    which = "were padded" if pays else "were not padded, as that should not pay"
    assume(f"matmuls with unaligned sizes {which}; on a GPU, Inductor times both ways")
    return bool(pays)


def _copy_us(match: Any, name: str, operand: Any) -> float:
    """Inductor does not count a copy that the kernel before it could write."""
    sizes, wanted = _hints(operand.shape[-2:]), pad_mm.get_alignment_size(operand)
    if not any(size % wanted for size in sizes) or pad_mm.should_exclude_padding_time(match, name):
        return 0.0
    passes = _COPY_PASSES if _hints(operand.stride()[-1:]) == [1] else _TRANSPOSING_PASSES
    return passes * rates.moving_us(math.prod(sizes) * operand.itemsize)


def _hints(sizes: Any) -> list[int]:
    return [size if isinstance(size, int) else size.node.hint or 1 for size in sizes]
