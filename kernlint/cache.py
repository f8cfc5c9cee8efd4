"""A cache keyed on content. It only ever saves time: any fault in it reads as a miss."""

import contextlib
import hashlib
import os
from pathlib import Path

from kernlint.errors import KernlintError
from kernlint.files import write_atomically

_CHECKSUM_BYTES = 32


def cache_root() -> Path:
    if chosen := os.environ.get("KERNLINT_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "kernlint"


def digest(*parts: str | bytes) -> str:
    """A hex key that differs whenever any part does."""
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


class Cache:
    """One named section of the cache. Entries carry a checksum and are written atomically."""

    def __init__(self, section: str, enabled: bool = True) -> None:
        self._folder = cache_root() / section
        self._enabled = enabled

    def get(self, key: str) -> bytes | None:
        if not self._enabled:
            return None
        try:
            entry = (self._folder / key).read_bytes()
        except OSError:
            return None
        checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return payload if hashlib.sha256(payload).digest() == checksum else None

    def put(self, key: str, payload: bytes) -> None:
        if self._enabled:
            with contextlib.suppress(OSError, KernlintError):
                self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                write_atomically(self._folder / key, hashlib.sha256(payload).digest() + payload)
