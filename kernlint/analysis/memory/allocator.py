"""torch's caching allocator, with its default options: how much of a card a run's requests need.

It cuts tensors out of segments, and can give a segment back only when all of it is free. So a small tensor
that lasts, such as an optimizer's state, can pin the large segment that a batch's logits left.
"""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

Request = tuple[int, int]  # a number and its bytes, which are 0 when it is given back

_MIB = 1 << 20
# As in torch's AllocatorConfig.h.
_SMALL, _SMALL_SEGMENT, _LARGE, _MEDIUM_SEGMENT, _ROUND = _MIB, 2 * _MIB, 10 * _MIB, 20 * _MIB, 2 * _MIB
_PRECISION = 0.002


class _Pool:
    """Small and large tensors never share a segment."""

    def __init__(self, most_unsplit: int) -> None:
        self.segments: dict[int, int] = {}  # sizes, by address
        self._most_unsplit = most_unsplit
        self._by_size: list[tuple[int, int]] = []
        self._sizes: dict[int, int] = {}  # of the free blocks, by where they start
        self._starts: dict[int, int] = {}  # by where they end

    def take(self, size: int) -> tuple[int, int] | None:
        """The address and size of the best fit."""
        if (at := bisect_left(self._by_size, (size,))) == len(self._by_size):
            return None
        whole, address = self._by_size[at]
        self._remove(address)
        if whole - size <= self._most_unsplit:
            return address, whole
        self.give(address + size, whole - size)
        return address, size

    def give(self, address: int, size: int) -> None:
        if address + size in self._sizes:
            size += self._remove(address + size)
        if (before := self._starts.get(address)) is not None:
            address, size = before, size + self._remove(before)
        insort(self._by_size, (size, address))
        self._sizes[address], self._starts[address + size] = size, address

    def release(self) -> int:
        """The bytes of the segments that are wholly free."""
        unused = [address for address, size in self._sizes.items() if self.segments.get(address) == size]
        for address in unused:
            del self.segments[address]
        return sum(map(self._remove, unused))

    def _remove(self, address: int) -> int:
        size = self._sizes.pop(address)
        del self._starts[address + size], self._by_size[bisect_left(self._by_size, (size, address))]
        return size


def reserved_bytes(requests: Iterable[Request], room: float) -> int | None:
    """The most that the allocator holds if CUDA has `room` for it. None where it runs out."""
    small, large = _Pool(0), _Pool(_SMALL)
    given: dict[int, tuple[_Pool, int, int]] = {}
    reserved = most = address = 0
    for number, size in requests:
        if not size:
            pool, *block = given.pop(number)
            pool.give(*block)
            continue
        pool = small if size <= _SMALL else large
        while (found := pool.take(size)) is None:
            if reserved + (segment := _segment(size)) > room:
                reserved -= small.release() + large.release()
            if (reserved := reserved + segment) > room:
                return None
            # Addresses fall, as Linux hands them out. The gap keeps two segments from merging.
            most, address = max(most, reserved), address - segment - 1
            pool.segments[address] = segment
            pool.give(address, segment)
        given[number] = pool, *found
    return most


def _segment(size: int) -> int:
    if size < _LARGE:
        return _SMALL_SEGMENT if size <= _SMALL else _MEDIUM_SEGMENT
    return -(-size // _ROUND) * _ROUND


def needed_bytes(requests: Sequence[Request], least: int, room: int) -> int:
    """The room that they need, or `least`. More room can do worse, so the card's own decides the side."""
    if least > room:
        short = least
    elif reserved_bytes(requests, room) is None:
        short = room
    else:
        return _least_enough(requests, least, room)
    return max(_least_enough(requests, short, reserved_bytes(requests, math.inf) or 0), room + 1)


def _least_enough(requests: Sequence[Request], short: int, enough: int) -> int:
    if enough <= short or reserved_bytes(requests, short) is not None:
        return short
    while enough - short > _PRECISION * enough:
        middle = (short + enough) // 2
        short, enough = (middle, enough) if reserved_bytes(requests, middle) is None else (short, middle)
    return enough


def joined(steps: Iterable[tuple[Sequence[Request], Sequence[Request]]]) -> Iterator[Request]:
    """One run from steps that need not be neighbours: what each finds alive, and then what it asks for.

    What one leaves and the next finds is the same tensor if it has the same size, the oldest first.
    """
    live: dict[int, int] = {}
    total = 0
    for found, asked in steps:
        left: dict[int, list[int]] = defaultdict(list)
        for number, size in sorted(live.items(), reverse=True):
            left[size].append(number)
        numbers = {own: left[size].pop() for own, size in found if left[size]}
        for number in (number for each in left.values() for number in each):
            del live[number]
            yield number, 0
        for own, size in (*(each for each in found if each[0] not in numbers), *asked):
            if size:
                total += 1
                numbers[own], live[total] = total, size
            else:
                del live[numbers[own]]
            yield numbers[own], size
