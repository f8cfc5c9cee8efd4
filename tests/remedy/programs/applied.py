"""Fixture programs that call `kernlint.apply` with the fix file that FIX_FILE names."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
sys.path[:0] = [str(ROOT), str(ROOT / "fixtures" / "programs")]


def build():
    from workloads import WORKLOADS

    import kernlint

    kernlint.apply(os.environ["FIX_FILE"])
    steps = [WORKLOADS["rmsnorm"](139264, 8192), WORKLOADS["shared_norm"](147456, 1024, 4)]
    return lambda: [step() for step in steps]
