"""What a kernel computes, apart from its name and the sizes that it is run at."""

from __future__ import annotations

from collections import Counter

from kernlint.analysis.patterns.ops import depending_on_data
from kernlint.cache import digest
from kernlint.model.kernel import Kernel


def operations(kernel: Kernel) -> Counter[str]:
    """How often each operation on loaded data occurs. Index arithmetic, which follows sizes, is left out."""
    return Counter(op.opcode for op in depending_on_data(kernel.ops).values())


def structure(kernel: Kernel) -> str:
    """A key that kernels share when they do the same arithmetic on the same types."""
    if not kernel.ops:
        return kernel.digest
    types = sorted((access.kind, access.dtype or "") for access in kernel.accesses)
    return digest(kernel.kind, repr(sorted(operations(kernel).items())), repr(types))
