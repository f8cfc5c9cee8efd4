"""How a rule offers a change: as a remedy where the dump's torch release takes it, and else as a refusal."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from kernlint.inductor import settings
from kernlint.inductor.features import REWRITING
from kernlint.model.device import Release
from kernlint.model.finding import Offer, Refusal, Remedy
from kernlint.model.graph import Graph
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.scopes import ScopedEdit

REWRITE_CAVEATS = {
    "attention": "With dropout in attention, it draws other random numbers than before.",
    "loss": "Returned logits are computed when they are read, which must be before the weights change.",
}


def why_unavailable(name: str, release: Release) -> str | None:
    """A sentence for `Finding.not_remedies`, or None if the release has the setting."""
    if settings.available(name, release):
        return None
    since = settings.SETTINGS[name].since
    reason = f"{name.removeprefix('triton.')} needs torch {since[0]}.{since[1]}; this dump is from {release}"
    return reason if release.newest < since else f"{reason} (name the release with --torch)"


def offer(options: Mapping[str, Any], summary: str, release: Release) -> Offer:
    """An option remedy, or the reason why the release cannot have it."""
    remedy = Remedy("option", summary, Change(options), caveat=settings.affects(options))
    reason = next(filter(None, (why_unavailable(name, release) for name in options)), None)
    return Refusal(reason, remedy) if reason else remedy


def can_rewrite(name: str, graph: Graph) -> bool:
    """False also where a capture shows it in force: what is still there, it has left alone."""
    is_on_gpu = (
        graph.device.type == "cuda" if graph.device else any(b.device == "cuda" for b in graph.buffers)
    )
    return is_on_gpu and REWRITING.maybe_in(graph.release) and not (graph.run and name in graph.run.rewrites)


def rewrite(name: str, summary: str, graph: Graph) -> Remedy | None:
    """A remedy that names a rewrite of the graph. None where that could do nothing."""
    remedy = Remedy("rewrite", summary, Change(rewrite=[name]), caveat=REWRITE_CAVEATS.get(name))
    return remedy if can_rewrite(name, graph) else None


def lowering(summary: str, **ops: Iterable[str]) -> Remedy:
    """A remedy that names ops, by the keywords of `kernlint.apply`."""
    keywords: dict[str, Any] = {keyword: list(names) for keyword, names in ops.items()}
    change = Change(**keywords)
    caveat = "It applies to every use of the op; OP@FILE:LINE or OP@MODULE narrows it."
    is_narrowed = all(edit.scope for edit in change.of(ScopedEdit))
    return Remedy("lowering", summary, change, caveat=None if is_narrowed else caveat)
