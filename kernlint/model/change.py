"""A change to try: what `verify` measures, `tune` finds, `fix` writes and `apply` puts in force."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kernlint.text import plural

ConfigTable = Mapping[str, int]  # {"XBLOCK": 2, "num_warps": 8}


@dataclass(frozen=True, slots=True)
class Lowering:
    """ATen ops by name. A source line or a module may narrow one: "gather@model.py:42", "gather@layers.0"."""

    aten: tuple[str, ...] = ()  # left to ATen's own kernel
    store: tuple[str, ...] = ()  # written to memory, and not inlined into their readers


@dataclass(frozen=True, slots=True)
class Change:
    options: Mapping[str, Any] = field(default_factory=dict)  # torch's settings, by dotted name
    max_reads: int | None = None  # the read limit, for a release that has no setting for it
    launch_configs: Mapping[str, ConfigTable] = field(default_factory=dict)  # by `kernel_key`
    kernels: Mapping[str, str] = field(default_factory=dict, compare=False)  # a name for each key, for people
    aten: tuple[str, ...] = ()  # as in `Lowering`, sorted
    store: tuple[str, ...] = ()
    safeguards: bool = False  # see `remedy.safety.with_safeguards`

    def __bool__(self) -> bool:
        return bool(self.options) or self.needs_apply

    @property
    def needs_apply(self) -> bool:
        """Whether it holds something that torch has no setting for."""
        return (
            self.max_reads is not None
            or self.safeguards
            or bool(self.launch_configs or self.aten or self.store)
        )

    def __or__(self, other: Change) -> Change:
        """Both together; `other` wins where they differ."""
        return Change(
            {**self.options, **other.options},
            self.max_reads if other.max_reads is None else other.max_reads,
            {**self.launch_configs, **other.launch_configs},
            {**self.kernels, **other.kernels},
            _widest({*self.aten, *other.aten}),
            _widest({*self.store, *other.store}),
            self.safeguards or other.safeguards,
        )

    def __str__(self) -> str:
        parts = [f"{name}={value!r}" for name, value in self.options.items()]
        if self.max_reads is not None:
            parts.append(f"read limit {self.max_reads}")
        parts += [
            f"{lever}={','.join(ops)}" for lever, ops in (("aten", self.aten), ("store", self.store)) if ops
        ]
        if configs := list(dict.fromkeys(map(describe_config, self.launch_configs.values()))):
            # Several configs are too long to list, and a checksum keeps two such changes apart.
            checksum = zlib.crc32(repr(sorted(self.launch_configs.items())).encode()) % 0x10000
            what = configs[0] if len(configs) == 1 else f"launch configs #{checksum:04x}"
            parts.append(f"{what} for {plural(len(self.launch_configs), 'kernel')}")
        return ", ".join(parts) or "no change"


def covers(op: str, other: str) -> bool:
    """Whether every use that `other` names is among those of `op`."""
    return op in (other, other.partition("@")[0])


def _widest(ops: set[str]) -> tuple[str, ...]:
    return tuple(sorted(op for op in ops if not any(covers(wider, op) for wider in ops - {op})))


def describe_config(config: ConfigTable) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())
