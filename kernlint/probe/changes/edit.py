"""One edit, what every kind of edit must state, and the edits that are in force in this process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

Kind = TypeVar("Kind", bound="Edit")
Installer = AbstractContextManager[None]  # checked already, so entering it cannot fail


class FixError(Exception):
    """A change that is malformed, or that this torch cannot take. The message is for the user."""


@dataclass(frozen=True)
class Edit:
    """Each kind is a subclass, listed in `change.KINDS`. A change has one edit of a kind for each target."""

    target: str = ""
    value: Any = None
    label: str = field(default="", compare=False)  # for people, where the target is a hash

    keyword: ClassVar[str]  # of `kernlint.apply`, and in a fix file
    needs_kernlint: ClassVar[bool] = True  # torch has no setting for it
    names_a_kernel: ClassVar[bool] = False  # it touches no other, and lapses when that one's text changes
    has_good_record: ClassVar[bool] = True  # `fix` may write it without a measurement
    unmatched_advice: ClassVar[str | None] = None  # set by the kinds that count their matches
    counts_on_a_cache_hit: ClassVar[bool] = False  # its matches are known then too

    @classmethod
    def parse(cls, given: Any) -> Sequence[Edit]:
        """From the keyword's value. Raises FixError."""
        raise NotImplementedError

    @classmethod
    def dump(cls, edits: Sequence[Edit]) -> Any:
        """The keyword's value."""
        return {edit.target: edit.value for edit in edits}

    @classmethod
    def describe(cls, edits: Sequence[Edit]) -> str:
        raise NotImplementedError

    @classmethod
    def installers(cls, edits: Sequence[Edit]) -> list[Installer]:
        """Check that this torch can take the edits, and change nothing yet. Raises TorchMismatch."""
        raise NotImplementedError

    @classmethod
    def adapt(cls, edit: Edit, has_setting: Callable[[str], bool]) -> Edit:
        """An edit of any kind, in the form that a torch with these settings takes."""
        return edit

    @classmethod
    def in_force(cls: type[Kind]) -> list[Kind]:
        return [edit for edit in state.edits if isinstance(edit, cls)]

    @property
    def name(self) -> str:
        return f"{self.keyword}={self.target}"

    @property
    def keeps_kernels(self) -> bool:
        """Whether every kernel's body stays as it is."""
        return self.names_a_kernel

    @property
    def acts_at_run_time(self) -> bool:
        """Whether the same generated text may run differently under it."""
        return False

    @property
    def is_decided_by_timing(self) -> bool:
        """With no GPU, its effect could only be assumed."""
        return False

    @property
    def autotunes(self) -> bool:
        """Whether Inductor then times many kernels, which takes several times as long as compiling."""
        return False

    @property
    def implied(self) -> Sequence[Edit]:
        """What is installed along with it."""
        return ()

    @property
    def wider(self) -> str | None:
        """The name of the edit that would make this one needless."""
        return None

    def conflicts_with(self, other: Edit) -> bool:
        """Asked both ways round, of any two edits."""
        return False

    def merged(self, other: Edit) -> Edit | None:
        """The edit that serves both this and another of the same name."""
        return self if self == other else None

    def count_match(self) -> None:
        state.matches.counts[self.name] += 1


@dataclass
class Matches:
    """What the edits have changed so far, by name. Most kinds add nothing on a hit in torch's caches."""

    counts: Counter[str] = field(default_factory=Counter)
    refused: dict[str, str] = field(default_factory=dict)  # with the reason


@dataclass
class _InForce:
    edits: Sequence[Edit] = ()
    matches: Matches = field(default_factory=Matches)


state = _InForce()


def table(given: Any, keyword: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise FixError(f"{keyword} must be a table with strings for keys")
    return given
