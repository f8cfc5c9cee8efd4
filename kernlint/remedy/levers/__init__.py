"""The changes that bear on a slow kernel's cause, or on a whole program.

Each has won on one model and lost on another, so these only propose, and `kernlint verify` chooses.
"""

from kernlint.remedy.levers.kernel import for_kernel
from kernlint.remedy.levers.program import may_gain_from_freezing
from kernlint.remedy.levers.ranking import proposals

__all__ = ["for_kernel", "may_gain_from_freezing", "proposals"]
