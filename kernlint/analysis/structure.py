"""What a kernel computes, apart from its name and the sizes that it is run at."""

from __future__ import annotations

from collections import Counter

from kernlint.cache import digest
from kernlint.model.kernel import Kernel


def operations(kernel: Kernel) -> Counter[str]:
    """How often each operation on loaded data occurs. Index arithmetic, which follows sizes, is left out."""
    data: set[int] = set()
    counts: Counter[str] = Counter()
    for op in kernel.ops:
        if op.opcode == "load" or not data.isdisjoint(op.inputs):
            data.add(op.id)
            counts[op.opcode] += 1
    return counts


def structure(kernel: Kernel) -> str:
    """A key that kernels share when they do the same arithmetic on the same types."""
    if not kernel.ops:
        return kernel.digest
    types = sorted((access.kind, access.dtype or "") for access in kernel.accesses)
    return digest(kernel.kind, repr(sorted(operations(kernel).items())), repr(types))
