"""The kernel's side of the sandbox: a filter that holds a call until the supervisor has answered it.

It needs no privilege, and neither the program nor its children can shed it. See seccomp_unotify(2).
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterable, Iterator

from kernlint.runtime.sandbox.calls import ARCHITECTURES, FIRST_UNKNOWN, SystemCall

WRITES = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
AT_EMPTY_PATH = 0x1000
_ALLOW, _HOLD, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _XOR, _KEEP, _RETURN = 0x20, 0xA4, 0x07, 0x06
_IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _IF_EQUAL_TO_KEPT = 0x15, 0x35, 0x45, 0x1D
_MARK = 0x6B6C6E74  # see `unheld` in paths.h
_MARKED = ("openat", "newfstatat", "statx", "readlinkat")
_SET_ATTRIBUTES = (0x40086602, 0x401C5820)  # what chattr does, through a file that is open for reading
_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
_KEEP_SPECULATION, _NEW_LISTENER, _ONLY_KILL_INTERRUPTS = 4, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_LONGEST_PATH = 4096

Instruction = tuple[int, int, int, int]  # operation, how many to skip if true and if false, operand
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


def system_call(number: int, *arguments: object) -> int:
    result: int = libc.syscall(number, *(ctypes.c_ulong(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def confine_this_thread(calls: Iterable[SystemCall]) -> int:
    """Holds `calls` in this thread and all that it starts. Returns the descriptor that they arrive at."""
    code = [struct.pack("HBBI", *instruction) for instruction in _filter(calls)]
    text = ctypes.create_string_buffer(b"".join(code))
    program = struct.pack("HP", len(code), ctypes.addressof(text))
    number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = _NEW_LISTENER | _KEEP_SPECULATION  # without the second, Linux before 5.16 slows the program down
    try:
        listener = system_call(number, _SET_FILTER, flags | _ONLY_KILL_INTERRUPTS, program)
    except OSError:  # before Linux 5.19
        listener = system_call(number, _SET_FILTER, flags, program)
    with contextlib.suppress(OSError):  # from Linux 6.6, the answer can come on the caller's own core
        fcntl.ioctl(listener, _SET_FLAGS, 1)
    with contextlib.suppress(FileNotFoundError):  # another error means that files cannot be handed over
        fcntl.ioctl(listener, _ADD_DESCRIPTOR, struct.pack("QIIII", 0, 0, listener, 0, 0))
    return listener


def _filter(calls: Iterable[SystemCall]) -> Iterator[Instruction]:
    absent = _return(_FAIL | errno.ENOSYS)
    yield from ((_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, ARCHITECTURES[os.uname().machine]), absent)
    yield from ((_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, FIRST_UNKNOWN), absent)
    for call in calls:
        verdict = [*_verdict(call)]
        yield from ((_IF_EQUAL, 0, len(verdict), call.number), *verdict)
    yield _return(_ALLOW)


def _verdict(call: SystemCall) -> Iterator[Instruction]:
    allow, hold = _return(_ALLOW), _return(_HOLD)
    if call.action in ("absent", "forbid"):
        yield _return(_FAIL | (errno.ENOSYS if call.action == "absent" else errno.EPERM))
        return
    if call.action == "attribute":
        first, second = _SET_ATTRIBUTES
        yield from (_argument(1), (_IF_EQUAL, 2, 0, first), (_IF_EQUAL, 1, 0, second))
        yield from (allow, _return(_FAIL | errno.EPERM))
        return
    if call.name == "sendto":  # with no address, it goes where `connect` was allowed to
        yield from (_argument(5), (_IF_EQUAL, 0, 1, 0), allow)
    if "how" in call.arguments:
        yield from (_argument(call.arguments.index("how")), (_IF_ANY_BIT, 0, 1, WRITES), hold)
    if call.action == "look" and "flags" in call.arguments:  # glibc's `fstat`
        yield from (_argument(call.arguments.index("flags")), (_IF_ANY_BIT, 0, 1, AT_EMPTY_PATH), allow)
    if call.name in _MARKED:
        yield from (_argument(1), (_XOR, 0, 0, _MARK), (_KEEP, 0, 0, 0), _argument(5))
        yield from ((_IF_EQUAL_TO_KEPT, 0, 1, 0), allow)
    yield hold


def _argument(index: int) -> Instruction:
    """Its low 32 bits."""
    return _LOAD, 0, 0, 16 + 8 * index


def _return(action: int) -> Instruction:
    return _RETURN, 0, 0, action


class HeldCall:
    """The next call that waits for an answer. It must get exactly one."""

    def __init__(self, listener: int) -> None:
        fcntl.ioctl(listener, _RECEIVE, notification := bytearray(_NOTIFICATION.size))
        self._listener = listener
        self._id, self.thread, _, self.number, _, _, *self.arguments = _NOTIFICATION.unpack(notification)

    def integer(self, index: int) -> int:
        return ctypes.c_int(self.arguments[index]).value

    def read(self, address: int, size: int) -> bytes:
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def read_text(self, address: int) -> bytes:
        text, ended, _ = self.read(address, _LONGEST_PATH).partition(b"\0")
        if not ended:
            raise OSError(errno.ENAMETOOLONG, "")
        return text

    def write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)

    def hand_over(self, descriptor: int, flags: int) -> int:
        """Moves an open file to the caller, and returns its number there."""
        try:
            request = bytearray(struct.pack("QIIII", self._id, 0, descriptor, 0, flags & os.O_CLOEXEC))
            return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request))
        finally:
            os.close(descriptor)

    def answer(self, result: int | None, error: int = 0) -> None:
        """With neither a result nor an error, the kernel carries the call out."""
        goes_on = result is None and not error
        with contextlib.suppress(FileNotFoundError):  # the caller has died
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, result or 0, -error, goes_on))
