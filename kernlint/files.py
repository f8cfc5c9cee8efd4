"""Writing files so that a failure leaves the earlier content whole."""

import contextlib
import os
import stat
from pathlib import Path

from kernlint.errors import KernlintError


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Replace `path` in one step, keeping its permissions and any symlink to it."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        _replace(Path(path), data)
    except OSError as error:
        raise KernlintError(f"cannot write {path}: {error.strerror or error}") from error


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # a pipe or a device has no earlier content, and must not be renamed over
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".kernlint-{os.urandom(6).hex()}.tmp")
    try:
        draft.write_bytes(data)
        if target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
