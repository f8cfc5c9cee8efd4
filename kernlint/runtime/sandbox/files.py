"""Answers a held call that names a file. A change is made in the overlay, on the program's behalf."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

from kernlint.runtime.sandbox.calls import SystemCall
from kernlint.runtime.sandbox.overlay import (
    AT_FDCWD,
    AT_SYMLINK_FOLLOW,
    FoundPath,
    Overlay,
    failure,
    is_within,
)
from kernlint.runtime.sandbox.seccomp import AT_EMPTY_PATH, WRITES, HeldCall, system_call

_NO_FOLLOW, _REMOVE_FOLDER = 0x100, 0x200
_LARGEST_BUFFER = 1 << 16
_PATHS = ("path", "link")

# The call's result; None to let the kernel carry it out; or what gives the result after a wait.
Answer = int | None | Callable[[], int]


class FileCall:
    def __init__(self, overlay: Overlay, call: SystemCall, held: HeldCall) -> None:
        self._overlay, self._call, self._held = overlay, call, held

    def look(self) -> Answer:
        found = self._path(kind="s")
        return None if found.is_untouched else self._repeat(found.kept)

    def open(self) -> Answer:
        flags = self._value("how") if "how" in self._call.arguments else os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        is_new = flags & os.O_CREAT and flags & os.O_EXCL
        is_read = flags & os.O_ACCMODE != os.O_WRONLY and not (is_new or flags & os.O_TRUNC)
        found = self._path(follow=not (is_new or flags & os.O_NOFOLLOW), kind="r" if is_read else "")
        changes = flags & WRITES and not flags & os.O_PATH
        place = self._to_open(found, flags) if changes else found.kept
        if found.is_untouched and place == found.path:
            return None
        if flags & os.O_PATH:  # the kernel hands over no such descriptor
            flags = flags & (os.O_CLOEXEC | os.O_DIRECTORY | os.O_NOFOLLOW) | os.O_NONBLOCK
        mode = self._value("n") & 0o7777 & ~self._umask() if changes else 0

        def opened() -> int:
            return self._held.hand_over(os.open(place, flags, mode), flags)

        return opened() if stat.S_ISREG(found.mode) or not found.mode else opened  # a pipe waits for its peer

    def _to_open(self, found: FoundPath, flags: int) -> str:
        overlay, mode = self._overlay, found.mode
        if stat.S_ISCHR(mode) or re.match(r"/proc/\d", found.path) or overlay.is_writable(found):
            return found.kept
        if flags & os.O_CREAT and (flags & os.O_EXCL or not mode):
            return overlay.to_create(found)
        if stat.S_ISDIR(mode) and flags & os.O_TMPFILE != os.O_TMPFILE:
            raise failure(errno.EISDIR)
        is_plain = stat.S_ISREG(mode) or stat.S_ISDIR(mode)  # a pipe or a disk leads out of the sandbox
        if mode and not overlay.is_copy(found.kept) and not (is_plain and os.access(found.kept, os.W_OK)):
            raise failure(errno.EACCES)
        return overlay.to_change(found, keep_content=not flags & os.O_TRUNC)

    def create(self) -> Answer:
        place = self._overlay.to_create(self._path())
        if "n" in self._call.arguments:
            self._held.arguments[self._call.arguments.index("n")] &= ~self._umask()
        return self._repeat(place)

    def change(self) -> Answer:
        """Its mode, owner, times, size or attributes."""
        overlay, first = self._overlay, self._call.arguments[0]
        if first == "fd" or (first == "at" and self._names_no_path()):
            descriptor = self._held.integer(0)
            link = f"/proc/{self._held.thread}/{'cwd' if descriptor == AT_FDCWD else f'fd/{descriptor}'}"
            place, found = os.readlink(link), overlay.find(os.fsencode(link), True)
            if overlay.is_copy(place) or is_within(found.path, ["/proc"]):  # or it has no name
                return None
            if not found.mode:  # it has been deleted or moved since
                return 0
        else:
            found = self._path()
        if overlay.is_writable(found) or is_within(found.path, ["/proc"]):
            return None if found.is_untouched else self._repeat(found.kept)
        if found.mode and not stat.S_ISREG(found.mode) and not overlay.is_copy(found.kept):
            return 0  # a real folder, link or device goes on showing what it has
        return self._repeat(overlay.to_change(found))

    def remove(self) -> Answer:
        is_folder = self._call.name == "rmdir" or bool(self._value("flags") & _REMOVE_FOLDER)
        self._overlay.remove(self._path(), is_folder)
        return 0

    def move(self) -> Answer:
        self._overlay.move(self._path(), self._path(1), self._value("n"))
        return 0

    def link(self) -> Answer:
        self._overlay.link(self._path(follow=bool(self._value("flags") & AT_SYMLINK_FOLLOW)), self._path(1))
        return 0

    def _value(self, word: str) -> int:
        words = self._call.arguments
        return self._held.integer(words.index(word)) if word in words else 0

    def _names_no_path(self) -> bool:
        address = self._held.arguments[1]
        return not address or bool(self._value("flags") & AT_EMPTY_PATH and not self._held.read_text(address))

    def _path(self, which: int = 0, follow: bool | None = None, kind: str = "") -> FoundPath:
        held, words = self._held, self._call.arguments
        index = [index for index, word in enumerate(words) if word in _PATHS][which]
        if not held.arguments[index]:
            raise failure(errno.EFAULT)
        given = held.read_text(held.arguments[index])
        if follow is None:
            follow = words[index] == "path" and not self._value("flags") & _NO_FOLLOW
        if self._call.action in ("create", "remove", "move"):
            given = given.rstrip(b"/") or given  # these never act on what a link at the end points to
        at = held.integer(index - 1) if index and words[index - 1] == "at" else AT_FDCWD
        return self._overlay.find(given, follow, held.thread, at, ord(kind or "\0"))

    def _umask(self) -> int:
        status = Path(f"/proc/{self._held.thread}/status").read_bytes()
        return int(status.partition(b"Umask:")[2].split()[0], 8)

    def _repeat(self, place: str) -> int:
        """Makes the same call here, on `place`."""
        held, arguments = self._held, list[object](self._held.arguments)
        outputs, opened = {}, None
        for index, word in enumerate(self._call.arguments):
            word, _, stated = word.partition(":")
            given = held.arguments[index]
            if word in _PATHS:
                arguments[index] = os.fsencode(place)
            elif word == "at":
                arguments[index] = AT_FDCWD
            elif word == "fd":
                arguments[index] = opened = os.open(place, os.O_RDONLY)
            elif word == "text":
                arguments[index] = held.read_text(given)
            elif word in ("in", "out") and given:
                size = int(stated or min(held.arguments[index + 1], _LARGEST_BUFFER))
                arguments[index] = buffer = ctypes.create_string_buffer(held.read(given, size), size)
                if not stated:
                    arguments[index + 1] = size
                if word == "out":
                    outputs[given] = buffer
        try:
            result = system_call(self._call.number, *arguments)
        finally:
            if opened is not None:
                os.close(opened)
        for address, buffer in outputs.items():
            held.write(address, buffer.raw[: result or None])
        return result
