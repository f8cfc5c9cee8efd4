"""The program's changes to files, made in a scratch folder. paths.h has its layout."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import shutil
import stat
from collections.abc import Iterable
from typing import NamedTuple

from kernlint.runtime.sandbox.calls import number_of
from kernlint.runtime.sandbox.seccomp import system_call

AT_FDCWD, AT_SYMLINK_FOLLOW = -100, 0x400
MOVED, SHM = "/proc/self/root", "/dev/shm"
_UNTOUCHED = 1
_NO_REPLACE, _EXCHANGE = 1, 2
# Without it, an environment that was installed with no bytecode would compile torch's source in every run.
_INSTALLED_BYTECODE = re.compile(r"/(site|dist)-packages/(.+/)?__pycache__(/[^/]+\.pyc(\.\d+)?)?$")


class FoundPath(NamedTuple):
    path: str  # as the program sees it: absolute, with no links
    kept: str  # where that really is
    is_untouched: bool  # the kernel would get there by itself

    @property
    def mode(self) -> int:
        return mode_of(self.kept)


def mode_of(path: str) -> int:
    """0 if nothing is there."""
    try:
        return os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def is_within(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple(os.path.join(folder, "") for folder in folders))


def _on_two_paths(call: str, source: str, target: str, flags: int) -> None:
    system_call(number_of(call), AT_FDCWD, os.fsencode(source), AT_FDCWD, os.fsencode(target), flags)


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Overlay:
    def __init__(self, scratch: str, writable: Iterable[str]) -> None:
        self._files, self._gone = f"{scratch}/files", f"{scratch}/gone"
        # Shared memory stays in memory: CUDA cannot pin a file on disk, and batches would be written out.
        self._shm = f"{SHM}/{os.path.basename(scratch)}"
        self._writable = tuple(writable)
        self._find = ctypes.CDLL(f"{scratch}/reads.so").kernlint_find
        self._buffers = ctypes.create_string_buffer(8192), ctypes.create_string_buffer(8192)

    def find(
        self, given: bytes, follow: bool, thread: int = 0, at: int = AT_FDCWD, kind: int = 0
    ) -> FoundPath:
        """`kind` is what to log it as, if it is being read."""
        if not (found := self._find(thread, at, given, follow, kind, *self._buffers)):
            raise failure(errno.ENOENT)
        path, kept = (os.fsdecode(buffer.value) for buffer in self._buffers)
        return FoundPath(path, kept, found == _UNTOUCHED)

    def is_copy(self, place: str) -> bool:
        return is_within(place, (self._files, self._shm))

    def is_writable(self, found: FoundPath) -> bool:
        """Whether it is to be changed for real."""
        path = found.path
        return found.kept == path and (
            is_within(path, self._writable) or bool(_INSTALLED_BYTECODE.search(path))
        )

    def to_create(self, found: FoundPath) -> str:
        """Where to make it."""
        if found.mode:
            raise failure(errno.EEXIST)
        if self.is_writable(found):
            return found.path
        return self._copy_in_its_folder(found.path)

    def to_change(self, found: FoundPath, keep_content: bool = True) -> str:
        """Where to change it. A real file is copied first."""
        if not (mode := found.mode):
            raise failure(errno.ENOENT)
        if self.is_writable(found) or self.is_copy(found.kept):
            return found.kept
        os.makedirs(os.path.dirname(copy := self._copy_of(found.path)), exist_ok=True)
        if stat.S_ISDIR(mode):
            os.makedirs(copy, exist_ok=True)
        else:
            self._duplicate(found.kept, copy, keep_content)
        return copy

    def remove(self, found: FoundPath, is_folder: bool) -> None:
        erase = os.rmdir if is_folder else os.unlink
        if self.is_writable(found):
            erase(found.path)
            return
        if not (mode := found.mode):
            raise failure(errno.ENOENT)
        if stat.S_ISDIR(mode) != is_folder:
            raise failure(errno.ENOTDIR if is_folder else errno.EISDIR)
        copy = self._copy_in_its_folder(found.path)
        if is_folder and not self.is_copy(found.kept):
            with os.scandir(found.path) as entries:
                if not all(self._is_gone(entry.path) for entry in entries):
                    raise failure(errno.ENOTEMPTY)
        if mode_of(copy):
            erase(copy)
        self._mark_as_gone(found.path)

    def move(self, source: FoundPath, target: FoundPath, flags: int) -> None:
        if not source.mode:
            raise failure(errno.ENOENT)
        if not self.is_writable(target):  # a writable source stays too: it would be lost with the scratch
            self._copy_in_its_folder(target.path)
            _on_two_paths("renameat2", self._take_over(source.path), self._take_over(target.path), flags)
        elif self.is_writable(source):
            _on_two_paths("renameat2", source.path, target.path, flags)
        elif flags & _EXCHANGE or (flags & _NO_REPLACE and target.mode):
            raise failure(errno.EXDEV if flags & _EXCHANGE else errno.EEXIST)
        else:
            self._bring_out(self._take_over(source.path), target.path)

    def link(self, source: FoundPath, target: FoundPath) -> None:
        place = self.to_create(target)
        if is_within(source.kept, ["/proc"]):  # a file that was opened with no name
            _on_two_paths("linkat", source.kept, place, AT_SYMLINK_FOLLOW)
        elif self.is_writable(target) and not self.is_writable(source):
            self._duplicate(source.kept, place)  # a write through a link would change the real file
        else:
            _on_two_paths("linkat", self.to_change(source), place, 0)

    def _copy_of(self, path: str) -> str:
        return self._shm + path.removeprefix(SHM) if is_within(path, [SHM]) else self._files + path

    def _is_gone(self, path: str) -> bool:
        try:
            return stat.S_ISREG(os.lstat(self._gone + path).st_mode)
        except OSError as error:
            return error.errno == errno.ENOTDIR

    def _copy_in_its_folder(self, path: str) -> str:
        """Fails as a real change to that folder would."""
        folder = self.find(os.fsencode(os.path.dirname(path)), False)
        if not stat.S_ISDIR(folder.mode):
            raise failure(errno.ENOTDIR if folder.mode else errno.ENOENT)
        if not os.access(folder.kept, os.W_OK):
            raise failure(errno.EACCES)
        os.makedirs(self._copy_of(folder.path), exist_ok=True)
        return self._copy_of(path)

    def _mark_as_gone(self, path: str) -> None:
        if mode_of(path) and not self._is_gone(path):
            shutil.rmtree(mark := self._gone + path, ignore_errors=True)
            os.makedirs(os.path.dirname(mark), exist_ok=True)
            os.close(os.open(mark, os.O_CREAT))

    def _duplicate(self, source: str, copy: str, keep_content: bool = True) -> None:
        """In one step, so that a full disk leaves no half of a file for the program to read."""
        draft = f"{copy.rpartition('/')[0]}/.kernlint-{os.urandom(6).hex()}"
        try:
            if keep_content:
                shutil.copy2(source, draft, follow_symlinks=False)
            else:
                os.mknod(draft)
                shutil.copymode(source, draft)
            os.replace(draft, copy)
        finally:
            if mode_of(draft):
                os.unlink(draft)

    def _take_over(self, path: str) -> str:
        """Hides the real `path`. What the program saw there moves into the copy, which is returned."""
        copy = self._copy_in_its_folder(path)
        self._refer_to(path)
        self._mark_as_gone(path)
        return copy

    def _refer_to(self, path: str) -> None:
        if self._is_gone(path) or not (mode := mode_of(path)):
            return
        copy = self._copy_of(path)
        if stat.S_ISDIR(mode):
            os.makedirs(copy, exist_ok=True)
            for name in os.listdir(path):
                self._refer_to(f"{path}/{name}")
            shutil.copystat(path, copy)
        elif not mode_of(copy):
            os.symlink(os.readlink(path) if stat.S_ISLNK(mode) else MOVED + path, copy)

    def _bring_out(self, copy: str, target: str) -> None:
        """Moves a copy to a writable place."""
        if stat.S_ISDIR(mode := mode_of(copy)):
            if mode_of(target):
                os.rmdir(target)
            os.mkdir(target)
            for name in os.listdir(copy):
                self._bring_out(f"{copy}/{name}", f"{target}/{name}")
            os.rmdir(copy)
        else:
            is_moved = stat.S_ISLNK(mode) and is_within(os.readlink(copy), [MOVED])
            self._duplicate(os.readlink(copy) if is_moved else copy, target)
            os.unlink(copy)
