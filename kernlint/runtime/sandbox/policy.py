"""What the user lets a sandboxed program do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Policy:
    writable: tuple[str, ...] = ()  # files and folders that it may really change
    allow_network: bool = False
    no_sandbox: bool = False


DEFAULT_POLICY = Policy()
