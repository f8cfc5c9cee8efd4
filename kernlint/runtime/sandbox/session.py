"""One run's sandbox, from kernlint's side: its scratch folder, its command line, and what it withheld."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from kernlint.cache import cache_root
from kernlint.errors import KernlintError
from kernlint.files import remove_tree
from kernlint.probe import lookups
from kernlint.runtime import preload
from kernlint.runtime.dependencies import Dependencies, dependencies_of
from kernlint.runtime.sandbox.calls import ARCHITECTURES
from kernlint.runtime.sandbox.policy import Policy
from kernlint.runtime.sandbox.withheld import Withheld, changed_files

_START = (
    "import json, sys; sys.path[:], settings = json.loads(sys.argv[1]);"
    "from kernlint.runtime.sandbox.supervisor import main; main(settings, sys.argv[2:])"
)
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTHONPYCACHEPREFIX")
_LOG_BYTES = 64 << 20  # sparse, and room for about 600,000 reads
_WANTED_THE_HUB = re.compile(
    r"(?i:Offline ?Mode)|HF_HUB_OFFLINE|LocalEntryNotFound|couldn't connect to 'http"
)


class NoSandbox(KernlintError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"this system cannot keep the program from your files: {reason}. The sandbox needs Linux 5.9 or "
            "later. With --no-sandbox you accept that the program really writes, deletes and connects"
        )


class Sandbox:
    def __init__(self, policy: Policy, scratch: Path, own: Iterable[str | Path]) -> None:
        self.scratch, self._policy = scratch, policy
        self.notes = scratch / "notes"  # a line of JSON each, from the supervisor and the probe
        self.shared_memory = Path("/dev/shm", scratch.name)
        self.own = [os.path.realpath(path) for path in own]

    def enclose(
        self, command: Sequence[str], env: Mapping[str, str], control: Path
    ) -> tuple[list[str], dict[str, str]]:
        """The command and environment that run `command` inside."""
        policy, scratch = self._policy, self.scratch
        env = {**env, "WANDB_MODE": "disabled"}
        if policy.no_sandbox:
            return list(command), env
        if not policy.allow_network:
            env["HF_HUB_OFFLINE"] = "1"  # or it tries for long before it takes what is downloaded
        if (scratch / "reads").exists():
            env[lookups.SWITCH] = "1"
        self.own += map(str, (control, self.notes, scratch / "s", scratch / "hosts", scratch / "reads"))
        settings = {
            "scratch": str(scratch),
            "writable": [*self.own, *map(os.path.realpath, policy.writable)],
            "network": policy.allow_network,
            "preload": ":".join(filter(None, [str(scratch / "reads.so"), env.get("LD_PRELOAD")])),
        }
        start = json.dumps([[*map(os.path.abspath, sys.path)], settings])
        return [sys.executable, "-I", "-S", "-c", _START, start, *command], env

    def raise_if_it_never_ran(self, command: Sequence[str]) -> None:
        for reason in self._notes("unenforced"):
            raise NoSandbox(f"seccomp's user notification or a child's /proc/PID/mem failed ({reason})")
        for reason in self._notes("unrunnable"):
            raise KernlintError(f"cannot run {command[0]}: {reason}")

    def withheld(self) -> Withheld:
        changed = changed_files(self.scratch, filter(None, map(os.environ.get, _CACHE_VARIABLES)))
        noted = {kind: self._notes(kind) for kind in ("unreached", "uploaded", "signalled")}
        return replace(changed, **noted)

    def secrets(self) -> frozenset[str]:
        """Those that the program had when it ended, as from a `.env` file."""
        return self._notes("secret")

    def advice(self, failure: str) -> str | None:
        """What to add to the words of a program's failure, where the sandbox may have caused it."""
        if addresses := sorted(self._notes("unreached")):
            return f"The sandbox kept it from {', '.join(addresses[:3])}. --allow-network lets it through."
        if _WANTED_THE_HUB.search(failure) and not (self._policy.allow_network or self._policy.no_sandbox):
            return (
                "The sandbox keeps it from the Hugging Face Hub. Download what it needs first, or give "
                "--allow-network, and --writable for the cache if the download is to be kept."
            )
        if "No space left on device" in failure and not self._policy.no_sandbox:
            return f"What it writes goes to {self.scratch.parent}. TMPDIR names another disk."
        return None

    def dependencies(self, command: Iterable[str]) -> Dependencies | None:
        """What the command has read so far. None if that is not known."""
        if not (self.scratch / "reads").exists():
            return None
        with open(self.scratch / "reads", "rb") as log:
            if (end := int.from_bytes(log.read(8), sys.byteorder)) > _LOG_BYTES - 8:
                return None
            reads = filter(None, os.fsdecode(log.read(end)).split("\0"))
        ours = (self.scratch, cache_root(), Path(lookups.__file__).parent)
        return dependencies_of(reads, command, [*self.own, *(str(path.resolve()) for path in ours)])

    def _notes(self, kind: str) -> frozenset[str]:
        lines = self.notes.read_text().split("\n")[:-1] if self.notes.exists() else []
        return frozenset(text for noted, text in map(json.loads, lines) if noted == kind)


@contextlib.contextmanager
def sandboxed(policy: Policy, own: Iterable[str | Path] = (), logs_reads: bool = False) -> Iterator[Sandbox]:
    """`own` are kernlint's files and folders, which the probe must be able to write.

    With `logs_reads`, it can tell the run's `dependencies`.
    """
    library = None if policy.no_sandbox else _library()
    with contextlib.ExitStack() as stack:
        try:
            scratch = Path(tempfile.mkdtemp(prefix="kernlint-", dir=_on_a_disk())).resolve()
            stack.callback(remove_tree, scratch)
            sandbox = Sandbox(policy, scratch, own)
            if library:
                stack.callback(remove_tree, sandbox.shared_memory)
                _lay_out(sandbox, library, policy.writable)
                if logs_reads:
                    with open(scratch / "reads", "wb") as log:
                        log.truncate(_LOG_BYTES)
        except OSError as error:
            raise KernlintError(f"cannot make {error.filename}: {error.strerror}") from error
        yield sandbox


def _lay_out(sandbox: Sandbox, library: Path, writable: Iterable[str]) -> None:
    for part in ("files/dev", "gone", "hosts", "s"):
        (sandbox.scratch / part).mkdir(parents=True)
    with contextlib.suppress(OSError):  # then the program could not use /dev/shm either
        sandbox.shared_memory.mkdir(mode=0o700)
    for path in writable:  # the program's own folders above it would be in the overlay
        os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)
    (link := sandbox.scratch / "reads.so").symlink_to(library)  # the library finds the folder by this name
    if not preload.loads(link):
        raise KernlintError(f"cannot load {library} through {link}: try another KERNLINT_CACHE_DIR or TMPDIR")


def _library() -> Path:
    if sys.platform != "linux" or os.uname().machine not in ARCHITECTURES:
        raise NoSandbox("it is not Linux on x86-64 or arm64")
    here = Path(__file__).parent
    return preload.build(here / "reads.c", here / "paths.h")


def _on_a_disk() -> str:
    """Checkpoints would fill the memory where /tmp is a tmpfs. LD_PRELOAD cannot name every path."""
    kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    for folder in map(Path.resolve, (Path(tempfile.gettempdir()), Path("/var/tmp"), cache_root())):
        kind = next((kinds[str(path)] for path in (folder, *folder.parents) if str(path) in kinds), None)
        in_memory = kind in ("tmpfs", "ramfs")
        if not in_memory and os.access(folder, os.W_OK) and not re.search("[ :]", str(folder)):
            return str(folder)
    return tempfile.gettempdir()
