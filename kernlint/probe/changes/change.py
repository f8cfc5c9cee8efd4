"""A change to try: what `verify` measures, `tune` finds, `fix` writes and `apply` puts in force."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .aten import AtenOp
from .edit import Edit, FixError, Kind
from .launch_config import PinnedConfig
from .read_limit import ReadLimit
from .rewrite import Rewrite
from .safeguards import Safeguards
from .setting import SettingEdit
from .store import StoredOp

# In the order in which they are described and written.
KINDS: Mapping[str, type[Edit]] = {
    kind.keyword: kind
    for kind in (Rewrite, SettingEdit, ReadLimit, AtenOp, StoredOp, Safeguards, PinnedConfig)
}
_FORMAT = "kernlint-fix"
_VERSION = 3  # it rises with each new keyword, so that an older kernlint refuses a fix whole


@dataclass(frozen=True, init=False)
class Change:
    _edits: Mapping[str, Edit]  # by name

    def __init__(self, options: Any = None, *, edits: Iterable[Edit] = (), **keywords: Any) -> None:
        """From edits, or from the keywords of `kernlint.apply`. Of two with one name, the later wins."""
        if unknown := sorted(keywords.keys() - KINDS.keys()):
            raise FixError(f"there is no edit called {unknown[0]}; the kinds are {', '.join(KINDS)}")
        given = {SettingEdit.keyword: options, **keywords}
        parsed = (KINDS[name].parse(value) for name, value in given.items() if value is not None)
        named = {edit.name: edit for edit in itertools.chain(edits, *parsed)}
        object.__setattr__(self, "_edits", {name: e for name, e in named.items() if e.wider not in named})

    def __hash__(self) -> int:
        return hash(frozenset(self._edits))

    def __iter__(self) -> Iterator[Edit]:
        return iter(self._edits.values())

    def __bool__(self) -> bool:
        return bool(self._edits)

    def __or__(self, other: Change) -> Change:
        """Both together; `other` wins where they differ."""
        return Change(edits=(*self, *other))

    def __sub__(self, other: Change) -> Change:
        return Change(edits=(edit for edit in self if edit != other._edits.get(edit.name)))

    def __str__(self) -> str:
        return ", ".join(filter(None, (kind.describe(own) for kind, own in self.by_kind()))) or "no change"

    def of(self, kind: type[Kind]) -> list[Kind]:
        return [edit for edit in self if isinstance(edit, kind)]

    def by_kind(self) -> list[tuple[type[Edit], list[Edit]]]:
        return [(kind, own) for kind in KINDS.values() if (own := self.of(kind))]

    @property
    def options(self) -> dict[str, Any]:
        """torch's own settings, by dotted name."""
        return {edit.target: edit.value for edit in self if not edit.needs_kernlint}

    @property
    def apply_keywords(self) -> dict[str, Any]:
        """The rest, as `kernlint.apply` takes it."""
        return {kind.keyword: kind.dump(own) for kind, own in self.by_kind() if kind.needs_kernlint}

    @property
    def needs_apply(self) -> bool:
        return any(edit.needs_kernlint for edit in self)

    @property
    def kernels(self) -> dict[str, str]:
        """The name of each kernel that an edit holds for, by `kernel_key`."""
        return {edit.target: edit.label for edit in self if edit.names_a_kernel}

    def combine(self, other: Change) -> Change | None:
        """Both as one, or None if they contradict each other."""
        if any(a.conflicts_with(b) or b.conflicts_with(a) for a, b in itertools.product(self, other)):
            return None
        merged = [self._edits.get(edit.name, edit).merged(edit) for edit in other]
        return Change(edits=(*self, *filter(None, merged))) if all(merged) else None

    def for_torch(self, has_setting: Callable[[str], bool]) -> Change:
        edits = list(self)
        for kind in KINDS.values():
            edits = [kind.adapt(edit, has_setting) for edit in edits]
        return Change(edits=edits)

    def to_document(self) -> dict[str, Any]:
        """The content of a fix file."""
        parts = {keyword: kind.dump(self.of(kind)) for keyword, kind in KINDS.items()}
        parts = {keyword: value for keyword, value in parts.items() if value is not False}
        names = {key: name for key, name in self.kernels.items() if name}
        return {"format": _FORMAT, "version": _VERSION, **parts, "kernels": names}

    @staticmethod
    def from_document(document: Any) -> Change:
        if not isinstance(document, Mapping) or document.get("format") != _FORMAT:
            raise FixError(
                "this is not a fix file; `kernlint tune` and `kernlint fix --style json` write them"
            )
        version, names = document.get("version"), document.get("kernels") or {}
        if type(version) is not int or version < 1:
            raise FixError("the fix has no valid version")
        if version > _VERSION:
            raise FixError(
                f"the fix has version {version} and this kernlint reads {_VERSION}: upgrade kernlint"
            )
        if not isinstance(names, Mapping) or not all(isinstance(name, str) for name in names.values()):
            raise FixError("kernels must be a table of kernels' names")
        change = Change(**{keyword: document[keyword] for keyword in KINDS if keyword in document})
        return Change(edits=(replace(edit, label=names.get(edit.target, "")) for edit in change))
