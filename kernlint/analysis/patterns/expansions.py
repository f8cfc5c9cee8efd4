"""Gathers and expansions that a kernel stores only because a library call must read memory."""

from typing import Literal, NamedTuple

from kernlint.analysis.patterns.attention import repeat_factor, repeats
from kernlint.analysis.patterns.flow import Flow, Store, Value, Work
from kernlint.analysis.patterns.ops import PASSES_THROUGH, POSITION, Pattern
from kernlint.analysis.patterns.regions import Region
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor

Kind = Literal["gather", "expansion", "windows"]
# A cast, a scale as for quantized weights, or padding.
_MOVES = (POSITION, Pattern([*PASSES_THROUGH, "mul"]), Pattern(["where"], (POSITION,)))
_OPS = ("index", "index_select", "gather", "embedding", "im2col", "repeat", "expand")
_SMALLEST_MATRIX = 64  # rows and columns of a gathered matrix that is a weight, not a token's few vectors


class StoredExpansion(NamedTuple):
    kind: Kind
    region: Region
    value: Value
    source: Tensor
    reader: Work

    def at(self) -> Occurrence:
        return self.region.at()


def stored_expansions(flow: Flow, mib: float) -> list[StoredExpansion]:
    """Without repeated key heads, which have remedies of their own."""
    found = list(flow.find(_expansion, mib))
    heads = {repeat.store.value for repeat in repeats(flow, mib)} if found else ()
    return [each for each in found if each.value not in heads]


def _expansion(value: Value) -> StoredExpansion | None:
    store, readers = value.store, value.readers
    if not store or value.is_result or not readers or store.kernel.kind != "pointwise" or store.is_scatter:
        return None
    if not all(work.call and work.writes and not work.is_collective for work in readers):
        return None
    loads, source = store.expression.loads, max(store.sources, key=lambda t: t.elements or 0, default=None)
    if source is None or not source.elements or not store.expression.only(*_MOVES):
        return None
    grows = value.elements >= 2 * source.elements
    kind: Kind = "gather" if _gathers(store, grows) else "expansion"
    if store.work.comes_from("im2col") or store.work.comes_from("unfold"):
        kind = "windows"
    if kind != "gather" and not (grows and len(loads) == 1):
        return None
    if kind == "expansion" and loads[0].guarded:
        return None  # padding
    if kind == "gather" and not grows and readers[0].matmul and not _holds_matrices(value, readers[0]):
        return None  # as many rows as there are to multiply: an embedding, or tokens in another order
    if any(_repeats_heads(store, reader) for reader in readers):
        return None
    # Beside a call that has much to compute, reading the operand costs nothing, and a rewrite rarely pays.
    written = store.work.time_for(value.size + min(value.size, source.bytes or 0))
    if 2 * written < min(value.flow.analysis.times[work.index].healthy_us for work in readers):
        return None
    shrinks = 1 - min(source.elements / value.elements, 1)
    saved = written + sum(work.time_for(value.size) * shrinks for work in readers)
    region = Region([store.work, *readers], [value], saved, _OPS)
    return StoredExpansion(kind, region, value, source, readers[0])


def _gathers(store: Store, grows: bool) -> bool:
    """By loaded indices, or by indices that follow from positions, as a table of relative positions has."""
    loads, ops = store.expression.loads, store.work.source_ops
    by_position = grows and len(loads) == 1 and not {"aten.index", "aten.embedding"}.isdisjoint(ops)
    return by_position or all(load.indirect for load in loads)


def _repeats_heads(store: Store, reader: Work) -> bool:
    """Whether it is grouped-query attention, for which the repeats can be what keeps the kernel fused."""
    operands = (t for t in reader.reads if t.buffer == store.target.buffer and len(t.shape or ()) == 4)
    return "attention" in reader.name and any(repeat_factor(store, tensor, 1) > 1 for tensor in operands)


def _holds_matrices(value: Value, matmul: Work) -> bool:
    shapes = [tensor.shape or () for tensor in matmul.matmul or () if tensor.buffer == value.id]
    return any(len(shape) == 3 and all((n or 0) >= _SMALLEST_MATRIX for n in shape[1:]) for shape in shapes)
