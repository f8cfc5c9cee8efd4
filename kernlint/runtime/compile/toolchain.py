"""The torch and Triton of the user's Python. They are remembered, so that a cached run starts nothing."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass

from kernlint.cache import Cache, digest
from kernlint.errors import KernlintError
from kernlint.inductor.releases import parse_version
from kernlint.model.device import Release

_AFFECTS_CODE = ("TRITON_", "PTXAS_", "DISABLE_LLVM_OPT", "DISABLE_PTXAS_OPT")
_ONLY_NAMES_A_FOLDER = ("TRITON_CACHE_DIR", "TRITON_HOME")
_SELECTS_PACKAGES = ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONUSERBASE", "PYENV_VERSION")


@dataclass(frozen=True, slots=True)
class Toolchain:
    torch: str | None
    triton: str

    def __str__(self) -> str:
        return f"Triton {self.triton}" + (f" and torch {self.torch}" if self.torch else "")

    def mismatch(self, release: Release | None) -> str | None:
        """A sentence for the user if a dump of `release` may not have been made with this torch."""
        if release is None:
            return None
        if self.torch is None:
            return f"compiled with {self} and no torch; the dump is from torch {release}"
        if (version := parse_version(self.torch)) and release.oldest <= version <= release.newest:
            return None
        return (
            f"compiled with {self}, but the dump is from torch {release}: its registers may differ. "
            "Give --python the environment that made it"
        )


def find_toolchain(python: str | None, use_cache: bool = True) -> Toolchain:
    cache, key = Cache("toolchains", use_cache), _interpreter_key(python)
    found = json.loads(cache.get(key) or "null")
    # Installing or removing a package changes the time of the folder that holds it.
    if found is None or not found["triton"] or found["stamps"] != [_stamp(path) for path in found["path"]]:
        from kernlint.runtime.child import find_python, run_probe

        found = run_probe("compile.versions", python=python)
        if not found["triton"]:
            interpreter = find_python(python)
            raise KernlintError(
                f"compiling needs Triton, and {interpreter} has none. Give --python the environment that "
                "made the dump, or install it (Linux only; no GPU needed): "
                f"{shlex.quote(interpreter)} -m pip install torch triton"
            )
        found["stamps"] = [_stamp(path) for path in found["path"]]
        cache.put(key, json.dumps(found).encode())
    return Toolchain(found["torch"], found["triton"])


def compiler_settings() -> str:
    names = (name for name in os.environ if name.startswith(_AFFECTS_CODE))
    return repr(sorted((name, os.environ[name]) for name in names if name not in _ONLY_NAMES_A_FOLDER))


def _interpreter_key(python: str | None) -> str:
    given = os.path.expanduser(python or sys.executable)
    path = os.path.abspath(shutil.which(given) or given)
    return digest(path, str(_stamp(path)), *(os.environ.get(name, "") for name in _SELECTS_PACKAGES))


def _stamp(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
