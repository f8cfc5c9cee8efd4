"""Reads the decorator that Inductor puts on a kernel, as each release spells it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from kernlint.inductor.metadata import items, sizes, table
from kernlint.model.device import Device
from kernlint.model.kernel import BlockShape, KernelKind

_DESCRIPTOR = re.compile(r"tensordesc<\w+\[([\d, ]{1,99})\]")
_KINDS: dict[str | None, KernelKind] = {
    "pointwise": "pointwise",
    "reduction": "reduction",
    "persistent_reduction": "persistent_reduction",
    "split_scan": "split_scan",
    "foreach": "foreach",
    "template": "template",
    "user_autotune": "user",
    None: "user",
}


def host_descriptors(meta: Mapping[str, Any]) -> dict[str, BlockShape]:
    """The pointers that Inductor's launcher turns into tensor descriptors, each with its block."""
    described = table(meta.get("host_tma_descriptor_args")).items()
    blocks = {name: [*map(str, items(table(entry).get("block_shape")))] for name, entry in described}
    return {
        name: tuple(int(n) if n.isdecimal() else n for n in block) for name, block in blocks.items() if block
    }


def by_name(names: Sequence[str], entries: object) -> dict[str, Any]:
    """A table of a kernel's parameters. Up to torch 2.5 these are keyed by position."""
    given = table(entries)
    return {name: given[key] for at, name in enumerate(names) for key in (at, name) if key in given}


class Decorator:
    """`options` are its keyword arguments as plain data, and `names` the kernel's parameters."""

    def __init__(self, heuristic: str | None, options: Mapping[str, Any], names: Sequence[str]) -> None:
        self._heuristic, self._options = heuristic, options
        self._meta = table(options.get("triton_meta") or options.get("meta"))
        self.generated = heuristic not in (None, "template", "user_autotune")  # Inductor wrote the body
        self.signature = by_name(names, self._meta.get("signature"))
        self.constants = by_name(names, self._meta.get("constants"))

    @property
    def kind(self) -> KernelKind | None:
        """None where only the body tells."""
        if "combo_grid_meta" in table(self._options.get("inductor_meta")):
            return "foreach"
        if self._heuristic in ("cooperative_reduction", "fixed_config"):
            return None
        return _KINDS.get(self._heuristic, "unknown")

    def descriptor_block(self, name: str) -> BlockShape | None:
        """The block that a parameter moves at once, if it is a tensor descriptor that the host makes."""
        if stated := _DESCRIPTOR.match(str(self.signature.get(name))):
            return tuple(map(int, re.findall(r"\d+", stated[1])))
        return host_descriptors(table(self._options.get("inductor_meta"))).get(name)

    @property
    def aligned_positions(self) -> tuple[Any, ...]:
        """Each Triton release spells divisibility by 16 in its own way."""
        hints = table(next(iter(items(self._meta.get("configs"))), None))
        listed = hints.get("divisible_by_16") or table(hints.get("arg_properties")).get("tt.divisibility")
        marked = (key for key, value in hints.items() if ("tt.divisibility", 16) in items(value))
        return items(listed) or tuple(key[0] for key in marked if items(key))

    @property
    def size_hints(self) -> dict[str, int]:
        hints = self._options.get("size_hints")
        if isinstance(hints, tuple):  # up to torch 2.5 they are listed, outermost first
            axes = ("z", "y", "x") if self._heuristic == "pointwise" else ("y", "x", "r")
            hints = dict(zip(axes[-len(hints) :], hints, strict=False))
        return sizes(hints)

    @property
    def device(self) -> Device | None:
        meta, stated = self._meta, table(self._meta.get("device"))
        kind = stated.get("type", meta.get("device_type", "cuda" if "device" in meta else None))
        if not isinstance(kind, str):
            return None
        limits = sizes({f.name: stated.get(f.name) for f in fields(Device) if f.name not in ("type", "cc")})
        cc = stated.get("cc")
        return Device(kind, cc if isinstance(cc, (int, str)) else None, **limits)
