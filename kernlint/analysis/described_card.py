"""A card that the user describes in the configuration."""

from __future__ import annotations

from typing import Annotated

import msgspec

from kernlint.analysis.cards import architecture, build_card, find_card
from kernlint.errors import KernlintError
from kernlint.model.device import Card

_Figure = Annotated[float, msgspec.Meta(gt=0, lt=1e9)] | None
_Count = Annotated[int, msgspec.Meta(gt=0, lt=10**6)] | None
_NEEDED = ("compute_capability", "sms", "l2_mib", "memory_gib", "gb_per_s", "fp32_tflops", "half_tflops")


class _Description(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    like: str | None = None
    product: str | None = None
    compute_capability: _Figure = None
    sms: _Count = None
    l2_mib: _Figure = None
    memory_gib: _Figure = None
    gb_per_s: _Figure = None
    half_tflops: _Figure = None
    fp8_tflops: _Figure = None
    tf32_tflops: _Figure = None
    fp32_tflops: _Figure = None
    fp64_tflops: _Figure = None
    link_gb_per_s: _Figure = None
    host_gb_per_s: _Figure = None
    network_gb_per_s: _Figure = None
    node_size: _Count = None


def described_card(name: str, table: object) -> Card:
    """The card of a `[cards.NAME]` table. With `like`, what it leaves out is that card's."""
    try:
        stated = msgspec.convert(table, _Description)
    except msgspec.ValidationError as error:
        raise KernlintError(f"cards.{name}: {error}") from error
    figures = {key: value for key, value in msgspec.structs.asdict(stated).items() if value is not None}
    if stated.like and stated.compute_capability:
        raise KernlintError(f"cards.{name}: give `like` or `compute-capability`, not both")
    if not stated.like and (missing := [key.replace("_", "-") for key in _NEEDED if key not in figures]):
        raise KernlintError(
            f"cards.{name} needs {', '.join(missing)}, or `like` with the name of a known card"
        )
    limits = (
        find_card(stated.like) if stated.like else architecture(round(10 * figures["compute_capability"]))
    )
    if limits is None:
        raise KernlintError(
            f"cards.{name}: kernlint does not know compute capability {stated.compute_capability}"
        )
    return build_card(name, stated.product or name, limits, figures)
