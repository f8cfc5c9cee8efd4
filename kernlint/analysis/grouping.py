"""Sorts items into groups, and a rule's matches into findings, without the places that the user ignores."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar

from kernlint.model.finding import Occurrence


class HasPlace(Protocol):
    def at(self) -> Occurrence: ...


Item = TypeVar("Item")
Match = TypeVar("Match", bound=HasPlace)
Key = TypeVar("Key")
_ignored: ContextVar[Callable[[Occurrence], bool] | None] = ContextVar("ignored", default=None)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def connected(items: Iterable[Item], links: Callable[[Item], Iterable[Hashable]]) -> list[list[Item]]:
    """Groups the items that share a link, directly or through others. They keep their order."""
    listed = list(items)
    parents = list(range(len(listed)))
    first: dict[Hashable, int] = {}

    def root(at: int) -> int:
        while parents[at] != at:
            parents[at] = parents[parents[at]]
            at = parents[at]
        return at

    for at, item in enumerate(listed):
        for link in links(item):
            parents[root(at)] = root(first.setdefault(link, at))
    return [[listed[at] for at in group] for group in grouped(range(len(listed)), root).values()]


def by_cause(matches: Iterable[Match], cause: Callable[[Match], Key]) -> dict[Key, list[Match]]:
    """The matches that make one finding each, without those at places that the user ignores."""
    return grouped((match for match in matches if not is_ignored(match.at())), cause)


def is_ignored(place: Occurrence) -> bool:
    """Whether the rule that is running should leave this place out of its counts and costs."""
    test = _ignored.get()
    return test is not None and test(place)


@contextmanager
def ignoring(test: Callable[[Occurrence], bool]) -> Iterator[None]:
    token = _ignored.set(test)
    try:
        yield
    finally:
        _ignored.reset(token)
