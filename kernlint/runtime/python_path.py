"""Keeping the probe on PYTHONPATH under a script that sets it anew, as in `PYTHONPATH=. python train.py`.

Python has no other variable that adds to its path in every kind of environment. So a small preloaded
library puts the folder back as each Python starts. Where that cannot be had, nothing is preloaded.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernlint.errors import KernlintError
from kernlint.runtime import preload


def guard_python_path(command: Sequence[str], env: Mapping[str, str], startup: Path) -> dict[str, str]:
    """The variables to add to `env`. A command that is itself Python needs none."""
    if sys.platform != "linux" or _is_python(command[0], env):
        return {}
    try:
        library = preload.build(Path(__file__).with_suffix(".c"))
    except KernlintError:
        return {}
    libraries = ":".join(filter(None, [env.get("LD_PRELOAD"), str(library)]))
    return {"LD_PRELOAD": libraries, "KERNLINT_STARTUP": str(startup)} if preload.loads(library) else {}


def _is_python(program: str, env: Mapping[str, str]) -> bool:
    if re.fullmatch(r"python[\d.]*t?", os.path.basename(program)):
        return True
    try:
        with open(shutil.which(program, path=env.get("PATH")) or program, "rb") as file:
            return re.match(rb"#!.*python", file.readline(512)) is not None
    except OSError:
        return False
