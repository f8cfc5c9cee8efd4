"""Copies that a kernel makes for a library call, which may be able to read the original."""

from typing import Literal, NamedTuple

from kernlint.analysis.patterns.calls import is_custom
from kernlint.analysis.patterns.flow import Store, Value, Work
from kernlint.analysis.patterns.points import read_for
from kernlint.model.dtypes import item_bytes
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor
from kernlint.model.kernel import Access

_ALIGNMENT = 16  # bytes; a matmul slows down on rows that do not start at a multiple


class Copy(NamedTuple):
    kind: Literal["custom op", "matmul", "cast"]
    store: Store
    source: Tensor
    reader: Work

    def at(self) -> Occurrence:
        return self.store.at(("clone", "_to_copy"))

    @property
    def size(self) -> int:
        return self.store.target.bytes or 0

    @property
    def us(self) -> float:
        elements = min(self.source.elements or 0, self.store.target.elements or 0)
        return self.store.work.time_for(self.size + elements * (item_bytes(self.source.dtype) or 0))


def avoidable_copy(value: Value) -> Copy | None:
    readers, store = value.readers, value.store
    if not readers or not all(work.call and work.writes for work in readers):
        return None
    if store is None or store.kernel.kind != "pointwise" or not (load := store.copied):
        return None
    source, is_saved = store.launch.tensor(load), value.flow.graph.phase == "forward"
    if source is None or not store.target.bytes or (value.is_output and not is_saved):
        return None
    if source.dtype != store.target.dtype:
        is_avoidable = _is_avoidable_cast(store, value.flow[source], readers[0])
        return Copy("cast", store, source, readers[0]) if is_avoidable else None
    if load.index == store.access.index and source.elements == store.target.elements:
        return None  # a plain clone keeps a value from a mutation
    if all(map(is_custom, readers)):
        return Copy("custom op", store, source, readers[0])
    if all(_could_take_slice(reader, store, load) for reader in readers):
        return Copy("matmul", store, source, readers[0])
    return None


def _is_avoidable_cast(store: Store, source: Value, reader: Work) -> bool:
    if len(store.kernel.stores) > 1 or source.is_given:
        return False
    # A generated kernel that is read only through the cast could have written the other type itself.
    is_private = source.readers == [store.work] and not source.is_output
    return is_custom(reader) or (is_private and len(source.writers) == 1 and source.writers[0].is_generated)


def _could_take_slice(reader: Work, store: Store, load: Access) -> bool:
    """Whether the copy only closes the gaps between the aligned rows of a matmul's operand."""
    operand = next((t for t in reader.matmul or () if t.buffer == store.target.buffer), None)
    if operand is None or len(operand.shape or ()) != 2 or operand.elements != store.target.elements:
        return False
    width = max(stride or 0 for stride in operand.strides or (0,))
    if width < 2 or not operand.elements:
        return False
    rows = operand.elements // width
    places = [(0, 0), (1, 0), (0, 1), (0, width - 1), (rows // 2, width // 2), (rows - 1, width - 1)]
    read = [read_for(store, load, row * width + column) for row, column in places]
    if read[0] is None or read[1] is None:
        return False
    start, pitch = read[0], read[1] - read[0]
    is_aligned = all(n * (item_bytes(operand.dtype) or 1) % _ALIGNMENT == 0 for n in (start, pitch))
    return is_aligned and pitch > width and read == [start + row * pitch + column for row, column in places]
