"""Sorts a rule's matches into the groups that make one finding each."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from kernlint.analysis.ignoring import is_ignored
from kernlint.model.finding import Occurrence


class HasPlace(Protocol):
    def at(self) -> Occurrence: ...


Item = TypeVar("Item")
Match = TypeVar("Match", bound=HasPlace)
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_cause(matches: Iterable[Match], cause: Callable[[Match], Key]) -> dict[Key, list[Match]]:
    """The matches that make one finding each, without those at places that the user ignores."""
    return grouped((match for match in matches if not is_ignored(match.at())), cause)
