"""What each access of a launch asks of L1, L2 and memory under one config."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernlint.analysis.cost.access import (
    BURST_BYTES,
    LINE_BYTES,
    PAGE_BYTES,
    SECTOR_BYTES,
    Box,
    points,
    touched,
)
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.tiling import Tiling
from kernlint.analysis.cost.work import KernelWork, Stream
from kernlint.model.device import WARP_SIZE
from kernlint.model.dtypes import HALF_PRECISION


class Moves(NamedTuple):
    """Of one stream or of all, in a whole launch."""

    requests: float = 0  # instructions of a warp
    lookups: float = 0  # of a line in L1
    exchanged: float = 0  # instructions of a warp that pass values through shared memory
    lines: float = 0  # for which an SM turns to L2
    sectors: float = 0  # that pass between an SM and L2
    partial: float = 0  # sectors that are written only in part
    memory_bytes: float = 0
    pieces: float = 0  # short pieces in which those are asked for, beyond one a page
    atomics: float = 0  # operations that L2 performs
    crowd: float = 0  # those of them that meet on one line


def stream_moves(work: KernelWork, tiling: Tiling, machine: Machine) -> Iterator[tuple[Stream, Moves]]:
    # The running blocks go through this much in one pass, and L1 keeps it or does not.
    l1_misses = _missed(
        machine.l1_kept, tiling.resident * _bytes_in(work.streams, tiling.pass_box, LINE_BYTES)
    )
    for stream, moved in zip(work.streams, _memory_bytes(work, tiling, machine), strict=True):
        yield stream, _moves(stream, tiling, _active(stream, work), l1_misses, moved)


def _moves(stream: Stream, tiling: Tiling, active: float, l1_misses: float, moved: float) -> Moves:
    access, pattern, size = stream.access, stream.pattern, tiling.size(stream.axes)
    tiles = tiling.blocks * tiling.passes[access.loop]
    held, fastest = tiling.vector(stream), tiling.fastest(stream)
    width = min(stream.vector, held)
    least = tiling.warps if access.kind == "load" else 1  # every warp loads what all of them need
    requests = len(stream.starts) * tiles * max(size / width / WARP_SIZE, least)

    # A thread that holds more neighbours than it can move at once takes one from each of its vectors.
    in_a_warp, warp = (
        pattern.stepped(fastest, held) if fastest and width < held else pattern,
        tiling.warp_box(stream),
    )
    lines, sectors = (
        requests * active * min(touched(in_a_warp, warp, unit), WARP_SIZE)
        for unit in (LINE_BYTES, SECTOR_BYTES)
    )
    is_turned = fastest != tiling.main_axis and tiling.main_axis in stream.axes
    exchanged = len(stream.starts) * tiles * max(size / WARP_SIZE, tiling.warps) * is_turned
    pages, bursts = (touched(pattern, tiling.pass_box, unit) for unit in (PAGE_BYTES, BURST_BYTES))
    pieces = moved / BURST_BYTES * max((pages - 1) / bursts - BURST_BYTES / PAGE_BYTES, 0)
    common = Moves(requests, max(lines, requests), exchanged, memory_bytes=moved, pieces=pieces)
    if access.kind == "load":
        blocks = tiling.blocks * active * _places(stream, tiling)
        lines, sectors = (
            (kept := min(blocks * touched(pattern, tiling.block_box, unit), asked))
            + l1_misses * (asked - kept)
            for unit, asked in ((LINE_BYTES, lines), (SECTOR_BYTES, sectors))
        )
        return common._replace(lines=lines, sectors=sectors)
    updates = requests * active * min(WARP_SIZE, size / width)
    if access.kind == "store":
        whole = updates * width * pattern.width / SECTOR_BYTES
        return common._replace(lines=lines, sectors=sectors, partial=max(sectors - whole, 0))
    # L2 updates the words of one sector together, in two operations. Lone words and half-words take one each.
    is_half = access.dtype in HALF_PRECISION and width == 1
    in_order = pattern.inner is not None or not pattern.picks
    atomics = min(2 * sectors, updates * width) if in_order and not is_half else updates
    crowd = (lines if in_order else updates) / touched(pattern, tiling.grid_box, LINE_BYTES)
    return common._replace(memory_bytes=2 * moved, atomics=atomics, crowd=crowd)


def _memory_bytes(work: KernelWork, tiling: Tiling, machine: Machine) -> Iterator[float]:
    """For each stream: each of its bytes once, and again where L2 has let it go before its next use."""
    wave = tiling.box_of_blocks(tiling.at_once)
    before = [stream for stream in work.streams if stream.access.loop != work.streams[-1].access.loop]
    row_misses = _missed(machine.l2_kept, _bytes_in(before, wave, SECTOR_BYTES))
    fetched: dict[tuple[str | None, bool], float] = defaultdict(float)
    last_loop: dict[str | None, int | None] = {}
    for stream in work.streams:
        access, pattern, is_load = stream.access, stream.pattern, stream.access.kind == "load"
        unit = BURST_BYTES if is_load else SECTOR_BYTES
        distinct, whole = unit * touched(pattern, tiling.grid_box, unit), pattern.elements * pattern.width
        # Several accesses go through several slices. Those of a stencil overlap, but its tensor bounds them.
        slices = _apart(stream.starts, unit / pattern.width) if math.isfinite(whole) else 1
        moved = max(min(distinct * slices, whole - fetched[access.pointer, is_load]), 0)
        fetched[access.pointer, is_load] += moved
        if is_load and last_loop.get(access.pointer, access.loop) != access.loop:
            moved = distinct * row_misses  # an earlier loop went through the same rows
        last_loop[access.pointer] = access.loop
        if distinct > machine.l2_kept:
            waves = tiling.blocks / tiling.at_once
            again = unit * touched(pattern, wave, unit) * waves * _active(stream, work) - distinct
            moved += max(again, 0) * _missed(machine.l2_kept, distinct)
        yield moved


def _active(stream: Stream, work: KernelWork) -> float:
    """A masked access, such as one arm of a cat, touches no more than its tensor holds."""
    if not stream.access.guarded:
        return 1
    return min(stream.pattern.elements / points(stream.pattern.components, work.lengths), 1)


def _missed(kept: float, used: float) -> float:
    return max(1 - kept / used, 0) if used else 0


def _bytes_in(streams: Iterable[Stream], box: Box, unit: int) -> float:
    by_pointer = {stream.access.pointer: touched(stream.pattern, box, unit) for stream in streams}
    return unit * sum(by_pointer.values())


def _places(stream: Stream, tiling: Tiling) -> int:
    """Accesses whose addresses differ by less than a block's stretch share their sectors in L1."""
    inner = stream.pattern.inner
    stretch = min(inner.extent, tiling.span[inner.axis]) if inner else 1
    return _apart(stream.starts, max(stretch, SECTOR_BYTES / stream.pattern.width))


def _apart(starts: tuple[float, ...], distance: float) -> int:
    count, reached = 0, -math.inf
    for start in sorted(starts):
        if start >= reached:
            count, reached = count + 1, start + distance
    return count
