"""Puts the rows that count first, so that the matmuls can stop where the ignored ones begin."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

_LEAST_SAVING_US = 150.0  # below it, the host keeps its lead over the GPU instead
_MEMORY = 0.9  # of the share of ignored rows, from one batch to the next
_histories: dict[Any, tuple[RowCount, float]] = {}


class CountedRows:
    """`order` lists the rows, the counted ones first, and `places` is its inverse.

    `targets` is in that order, with -1 for a row that does not count.
    """

    def __init__(self, targets: Any, weights: Any, classes: int, ignore_index: int | None) -> None:
        rows = len(targets)
        self.places, self.order, self.targets, status = (
            targets.new_empty(size, dtype=torch.int32) for size in (rows, rows, rows, 2)
        )
        self.count = status[:1]
        _sort[(1,)](
            targets, weights, self.order, self.places, self.targets, status,
            rows, classes, ignore_index or 0, IGNORES=ignore_index is not None, BLOCK=4096, num_warps=16,
            enable_fp_fusion=True,
        )  # fmt: skip
        torch._assert_async(status[1], "a target of the loss is out of bounds")

    def count_if_it_pays(self, site: Any, cost_us: float) -> RowCount | None:
        """To skip rows, the host must wait for the GPU. It does where earlier batches say that this pays."""
        rows = len(self.order)
        if not self.order.is_cuda:
            return RowCount(self.count, rows) if rows else None
        if cost_us < _LEAST_SAVING_US or torch.cuda.is_current_stream_capturing():
            return None
        count = RowCount(self.count, rows)
        if torch.are_deterministic_algorithms_enabled():  # then no result depends on an earlier batch
            return count
        last, earlier = _histories.get(site, (count, 0.0))
        ignored = max(1 - last.wait() / last.rows, _MEMORY * earlier)
        _histories[site] = count, ignored
        return count if ignored * cost_us >= _LEAST_SAVING_US else None


class RowCount:
    """How many rows count, on its way to the host."""

    def __init__(self, count: Any, rows: int) -> None:
        self.rows, self._value = rows, count.to("cpu", non_blocking=True)
        self._arrived = torch.cuda.current_stream().record_event() if count.is_cuda else None

    def wait(self) -> int:
        if self._arrived:
            self._arrived.synchronize()
        return int(self._value)


@triton.jit
def _classify(
    targets: tl.tensor, weights: tl.tensor, at: tl.tensor, rows: tl.tensor, classes: tl.tensor,
    ignored: tl.tensor, IGNORES: tl.constexpr,
) -> Any:  # fmt: skip
    target = tl.load(targets + at, at < rows, 0)
    wanted = at < rows
    if IGNORES:
        wanted &= target != ignored
    valid = (target >= 0) & (target < classes)
    counts = wanted & valid & (tl.load(weights + at, at < rows, 0) != 0)
    return target, counts, wanted & ~valid


@triton.jit(do_not_specialize=["rows", "classes", "ignored"])
def _sort(
    targets: tl.tensor, weights: tl.tensor, order: tl.tensor, places: tl.tensor, sorted_targets: tl.tensor,
    status: tl.tensor, rows: tl.tensor, classes: tl.tensor, ignored: tl.tensor, IGNORES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Counted rows fill the list from its start, and the others from its end."""
    counted, faults = 0, 0
    for start in range(0, rows, BLOCK):
        at = start + tl.arange(0, BLOCK)
        target, counts, fault = _classify(targets, weights, at, rows, classes, ignored, IGNORES)
        so_far = counted + tl.cumsum(counts.to(tl.int32), 0)
        place = tl.where(counts, so_far - 1, rows - 1 - at + so_far)
        tl.store(places + at, place, at < rows)
        tl.store(order + place, at, at < rows)
        tl.store(sorted_targets + place, tl.where(counts, target, -1).to(tl.int32), at < rows)
        counted += tl.sum(counts.to(tl.int32))
        faults += tl.sum(fault.to(tl.int32))
    tl.store(status, counted)
    tl.store(status + 1, tl.where(faults == 0, 1, 0))
