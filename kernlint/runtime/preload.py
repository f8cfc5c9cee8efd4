"""Building the small C libraries that are preloaded into a command."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from kernlint.cache import cache_root, digest
from kernlint.errors import KernlintError

_OPTIONS = ("-shared", "-O1", "-fPIC", "-U_FORTIFY_SOURCE")


def compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CC names {named[0]}, which is not there" if named else "there is no cc, gcc or clang on PATH"
    raise KernlintError(f"running a program under kernlint needs a C compiler, and {missing}")


def build(source: Path, *headers: Path) -> Path:
    """The library lives in the cache, since a process may outlive the command and start others."""
    key = digest(platform.machine(), *platform.libc_ver(), *map(Path.read_bytes, (source, *headers)))
    library = cache_root().absolute() / "preload" / f"{key}.so"
    if library.exists():
        return library
    draft = library.with_suffix(f".{os.urandom(6).hex()}.part")
    command = [*compiler(), *_OPTIONS, str(source), "-o", str(draft), "-ldl"]
    try:
        library.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        built = subprocess.run(command, capture_output=True, text=True)
        if built.returncode:
            raise KernlintError(f"cannot build the library {source.name}:\n{built.stderr}")
        draft.replace(library)
    except OSError as error:
        raise KernlintError(f"cannot write to {cache_root()}: {error.strerror}") from error
    return library


def loads(library: Path) -> bool:
    """The loader complains in every process of a path with spaces, or on a `noexec` mount."""
    trial = subprocess.run(["/bin/sh", "-c", ":"], env={"LD_PRELOAD": str(library)}, capture_output=True)
    return trial.returncode == 0 and not trial.stderr
