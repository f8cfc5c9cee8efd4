"""NVIDIA cards: what each architecture allows, and how fast each product is.

Limits are those of CUDA's `cuda_occupancy.h`. The rates in cards.tsv are NVIDIA's data-sheet peaks in
TFLOP/s, without sparsity and with fp32 accumulation. Memory is what CUDA reports as the card's total on
Linux, with ECC as it ships: up to 8% under the nominal size. Links are stated speeds, one way. Of the cards
that a dump cannot tell apart, it lists first the fastest that is in wide use. docs/cards.md has the sources.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernlint.errors import KernlintError
from kernlint.model.device import Card, Device
from kernlint.text import did_you_mean

_KIB = 1024

# Compute capability: threads, blocks and KiB of shared memory on one SM.
_ARCHITECTURES = {
    70: (2048, 32, 96),
    75: (1024, 16, 64),
    80: (2048, 32, 164),
    86: (1536, 16, 100),
    87: (1536, 16, 164),
    89: (1536, 24, 100),
    90: (2048, 32, 228),
    100: (2048, 32, 228),
    101: (1536, 24, 228),
    103: (2048, 32, 228),
    110: (1536, 24, 228),
    120: (1536, 24, 100),
    121: (1536, 24, 100),
}

# Each column of figures: its field of `Card`, and its unit.
_FIGURES = {
    "sms": ("sms", 1),
    "l2_mib": ("l2_bytes", _KIB**2),
    "memory_gib": ("memory_bytes", _KIB**3),
    "gb_per_s": ("bandwidth", 1e9),
    **{f"{to}_gb_per_s": (f"{to}_bandwidth", 1e9) for to in ("link", "host", "network")},
    "node_size": ("node_size", 1),
    **{f"{unit}_tflops": (f"{unit}_flops", 1e12) for unit in ("half", "fp8", "tf32", "fp32", "fp64")},
}
# A plain "h100" or "a100" means these.
_USUAL_FORM = re.compile(r"(?<=[ahv][18]00)(sxm[245]?|80gb)$|(?<=h200)sxm$")


def architecture(cc: int) -> Card | None:
    """The limits of `cc`, or for a minor version that is not listed those of the one before it."""
    known = [listed for listed in _ARCHITECTURES if listed // 10 == cc // 10 and listed <= cc]
    if not known:
        return None
    threads, blocks, shared_kib = _ARCHITECTURES[max(known)]
    product = f"NVIDIA GPU of compute capability {cc // 10}.{cc % 10}"
    return Card(f"sm_{cc}", product, cc, threads, blocks, shared_kib * _KIB, _KIB if cc >= 80 else 0)


def build_card(name: str, product: str, limits: Card, figures: Mapping[str, float]) -> Card:
    """`limits` with these figures, which are named and scaled as the columns of cards.tsv."""
    fields: dict[str, Any] = {
        to: figures[key] * unit for key, (to, unit) in _FIGURES.items() if key in figures
    }
    fields |= {key: int(value) for key, value in fields.items() if key.endswith(("sms", "size", "bytes"))}
    return replace(limits, name=name, product=product, **fields)


def _listed_cards() -> Iterator[Card]:
    text = Path(__file__).with_name("cards.tsv").read_text(encoding="utf-8")
    header, *rows = (line.split("\t") for line in text.splitlines())
    for name, product, cc, *cells in rows:
        limits = architecture(int(cc))
        assert limits is not None
        figures = {key: float(cell) for key, cell in zip(header[3:], cells, strict=True) if cell != "-"}
        yield build_card(name, product, limits, figures)


CARDS = {card.name: card for card in _listed_cards()}


def _plain(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|rtx|[^a-z0-9]", "", name.lower())


def _named(name: str, cards: Iterable[Card]) -> Card | None:
    wanted = _plain(name)
    spellings = {wanted, _USUAL_FORM.sub("", wanted)}
    return next((card for card in cards if spellings & {_plain(card.name), _plain(card.product)}), None)


def find_card(name: str, described: Sequence[Card] = ()) -> Card:
    """The card called `name`, in any spelling: "h100", "H100 SXM", "NVIDIA H100 80GB HBM3", "4090".

    `described` are the user's own cards, which go before those listed.
    """
    cards = [*described, *CARDS.values()]
    if card := _named(name, cards):
        return card
    names = [card.name for card in cards]
    raise KernlintError(
        f"unknown GPU {name!r}{did_you_mean(name.lower(), names)}. Known cards: {', '.join(names)}. "
        "The configuration can describe another"
    )


def card_for(
    device: Device | None, gpu_name: str | None = None, described: Sequence[Card] = ()
) -> Card | None:
    """The card that a dump was generated for; None unless it is an NVIDIA one of a known architecture.

    `gpu_name` is what a capture or a trace recorded. Without it, the number of SMs gives a guess.
    """
    cards = [*described, *CARDS.values()]
    named = _named(gpu_name, cards) if gpu_name else None
    if device is not None and device.type != "cuda":
        return None
    if device is None or not isinstance(device.cc, int):
        return named
    sms = device.multi_processor_count
    # A partition of a card has the whole one's name and fewer SMs.
    if named is not None and named.cc == device.cc and sms in (None, named.sms):
        return named
    if alike := [card for card in cards if (card.cc, card.sms) == (device.cc, sms)]:
        return replace(alike[0], assumed_among=tuple(card.name for card in alike))
    limits = architecture(device.cc)
    return limits and replace(limits, sms=sms, product=gpu_name or limits.product)
