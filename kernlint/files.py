"""Writing files so that a failure leaves the earlier content whole."""

import contextlib
import os
import stat
from pathlib import Path

from kernlint.errors import KernlintError

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Replace `path` in one step, keeping its owner, its permissions and every link to it."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        _replace(Path(path), data)
    except OSError as error:
        raise KernlintError(f"cannot write {path}: {error.strerror or error}") from error


def remove_tree(folder: str | Path) -> None:
    """As far as it can be, folders that were made read-only included."""
    import shutil

    for parent, inner, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in inner):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # a pipe or a device has no earlier content, and must not be renamed over
        return
    target = Path(os.path.realpath(path))
    earlier = target.stat() if target.exists() else None
    if earlier and not (earlier.st_mode & _WRITABLE and os.access(target, os.W_OK)):
        raise PermissionError("it is read-only")
    draft = target.with_name(f".kernlint-{os.urandom(6).hex()}.tmp")
    try:
        draft.write_bytes(data)
        if earlier is None or (earlier.st_nlink == 1 and _take_after(draft, target, earlier)):
            draft.replace(target)
        else:  # only this very file has those links or that owner; the draft has shown that there is room
            draft.unlink()
            target.write_bytes(data)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _take_after(draft: Path, target: Path, status: os.stat_result) -> bool:
    """False if this user may not give the draft the same owner."""
    import shutil

    if (status.st_uid, status.st_gid) != (draft.stat().st_uid, draft.stat().st_gid):
        try:
            os.chown(draft, status.st_uid, status.st_gid)
        except OSError:
            return False
    shutil.copystat(target, draft)
    os.utime(draft)
    return True
