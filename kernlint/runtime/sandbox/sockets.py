"""Answers a held call on a socket. The run's processes reach each other, and nothing else."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import re
import socket
import stat
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from kernlint.runtime.sandbox.calls import SystemCall
from kernlint.runtime.sandbox.overlay import Overlay, failure
from kernlint.runtime.sandbox.seccomp import HeldCall

# They look up names and users, or belong to the GPU's driver, and keep nothing that a program sends.
_SYSTEM_SERVICES = re.compile(
    r"/(run/nscd|run/systemd/(resolve|userdb)|var/lib/sss|(run|tmp)/nvidia-[\w-]+)/"
)
_DNS_PORT = 53
_LISTENING = "0A"
_MESSAGE_BYTES = 64  # of a struct mmsghdr, which starts with the address and its size
_LONGEST_ADDRESS = 128


class Sockets:
    def __init__(self, overlay: Overlay, scratch: str, refused: Callable[[str], None]) -> None:
        self._overlay, self._hosts, self._refused = overlay, f"{scratch}/hosts", refused
        self._ours: set[str] = set()  # the inodes and abstract names of sockets that the run has bound

    def bind(self, call: SystemCall, held: HeldCall) -> None:
        self._ours.add(os.readlink(_descriptor(held)).removeprefix("socket:[").removesuffix("]"))
        address = next(_addresses(call, held), b"")
        if _family(address) == socket.AF_UNIX and (name := _unix_name(address)):
            if name.startswith("@"):
                self._ours.add(name)
            elif not self._is_own_path(name, held, follow=False):
                raise failure(errno.EACCES)  # it would make a real file

    def send(self, call: SystemCall, held: HeldCall) -> None:
        for address in _addresses(call, held):
            family = _family(address)
            if family == socket.AF_UNIX:
                self._check_unix(_unix_name(address), held)
            elif family in (socket.AF_INET, socket.AF_INET6):
                self._check_internet(address, call, held)
            elif family not in (socket.AF_UNSPEC, socket.AF_NETLINK):
                raise failure(errno.ENETUNREACH)

    def _is_own_path(self, name: str, held: HeldCall, follow: bool) -> bool:
        found = self._overlay.find(os.fsencode(name), follow, held.thread)
        return found.is_untouched and self._overlay.is_writable(found)

    def _check_unix(self, name: str, held: HeldCall) -> None:
        if name in self._ours:
            return
        if name.startswith("@"):
            is_there = f" {name}\n" in Path("/proc/net/unix").read_text(errors="surrogateescape")
        else:
            found = self._overlay.find(os.fsencode(name), True, held.thread)
            if self._is_own_path(name, held, follow=True) or _SYSTEM_SERVICES.match(found.path):
                return
            if not found.mode:
                raise failure(errno.ENOENT)
            is_there = stat.S_ISSOCK(found.mode)
        if is_there:
            self._refused(name)
        raise failure(errno.ECONNREFUSED)

    def _check_internet(self, address: bytes, call: SystemCall, held: HeldCall) -> None:
        host = ipaddress.ip_address(address[4:8] if _family(address) == socket.AF_INET else address[8:24])
        host, port = getattr(host, "ipv4_mapped", None) or host, int.from_bytes(address[2:4], "big")
        protocol = os.getxattr(_descriptor(held), "system.sockprotoname")[:3].decode().lower()
        is_local = _is_local(str(host))
        if port == _DNS_PORT and protocol in ("tcp", "udp"):
            return  # torchrun looks up the name of its own machine
        if is_local and protocol in ("tcp", "udp"):
            if not (bound := set(_bound_to(port, protocol))):
                raise failure(errno.ECONNREFUSED)  # as when a rank is there before the one that listens
            if bound <= self._ours:
                return
        # Connecting a datagram socket is how libraries ask for a route. It says nothing about a need.
        if protocol == "tcp" or call.name != "connect" or is_local:
            name = f"[{host}]" if host.version == 6 else str(host)
            with contextlib.suppress(OSError):
                name = name if is_local else os.readlink(f"{self._hosts}/{host}")
            self._refused(f"{name}:{port}")
        raise failure(errno.ENETUNREACH)


def _descriptor(held: HeldCall) -> str:
    return f"/proc/{held.thread}/fd/{held.integer(0)}"


def _addresses(call: SystemCall, held: HeldCall) -> Iterator[bytes]:
    given = held.arguments
    if call.name in ("sendmsg", "sendmmsg"):
        count = min(held.integer(2), 1024) if call.name == "sendmmsg" else 1
        places = [struct.unpack("PI", held.read(given[1] + n * _MESSAGE_BYTES, 12)) for n in range(count)]
    else:
        first = 4 if call.name == "sendto" else 1
        places = [] if call.name == "listen" else [(given[first], held.integer(first + 1))]
    return (held.read(at, min(size, _LONGEST_ADDRESS)) for at, size in places if at and size > 0)


def _family(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def _unix_name(address: bytes) -> str:
    """A path, or an abstract name as /proc/net/unix shows it."""
    name = os.fsdecode(address[2:])
    return name.replace("\0", "@") if name.startswith("\0") else name.partition("\0")[0]


def _is_local(host: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as trial:
            trial.bind((host, 0))
    except OSError:
        return host.startswith("fe80:")  # such an address needs an interface to be bound
    return True


def _bound_to(port: int, protocol: str) -> Iterator[str]:
    """The inodes of this machine's sockets that would get what is sent to `port`."""
    for table in filter(os.path.exists, (f"/proc/net/{protocol}", f"/proc/net/{protocol}6")):
        with open(table) as rows:
            next(rows)
            for row in map(str.split, rows):
                if protocol == "tcp" and row[3] != _LISTENING:
                    break  # those that listen come first
                if int(row[1].rpartition(":")[2], 16) == port:
                    yield row[9]
