"""Edits that a source line or a module may narrow: "gather", "gather@model.py:42", "gather@layers.0"."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from .edit import Edit, FixError
from .internals import failsafe

_TARGET = re.compile(
    r"(?:aten\.)?([A-Za-z_][A-Za-z0-9_]*)(?:@([^\x00-\x1f]+:[1-9][0-9]{0,8}|\w+(?:\.\w+)*))?"
)
_FRAME = re.compile(r'File "(.*)", line (\d+)')
# Dynamo writes a module's path as an expression: L['self']._modules['layers']._modules['0'].
_NOT_NAMES = frozenset({"L", "G", "getattr", "_modules", "_orig_mod"})


class ScopedEdit(Edit):
    @classmethod
    def parse(cls, given: Any) -> list[Edit]:
        targets = [given] if isinstance(given, str) else given
        if not isinstance(targets, (list, tuple)) or not all(isinstance(each, str) for each in targets):
            raise FixError(f"{cls.keyword} must be a list of names, not {given!r}")
        return [cls("@".join(filter(None, split_scope(target)))) for target in targets]

    @classmethod
    def dump(cls, edits: Sequence[Edit]) -> list[str]:
        return sorted(edit.target for edit in edits)

    @classmethod
    def describe(cls, edits: Sequence[Edit]) -> str:
        return f"{cls.keyword}={','.join(cls.dump(edits))}"

    @property
    def subject(self) -> str:
        return split_scope(self.target)[0]

    @property
    def scope(self) -> str:
        return split_scope(self.target)[1]

    @property
    def wider(self) -> str | None:
        return self.name.partition("@")[0] if "@" in self.target else None


@functools.cache
def split_scope(target: str) -> tuple[str, str]:
    """What it names, and its scope or an empty string."""
    match = _TARGET.fullmatch(target)
    if match is None or (match[2] or "").endswith(".py"):
        raise FixError(f"{target!r} is not of the form NAME, NAME@model.py:42 or NAME@encoder.layers.0")
    return match[1], match[2] or ""


@failsafe
def nodes_in_scope(graph_module: Any) -> dict[str, list[int]]:
    """For a cache key: torch's own leaves out where nodes came from, so equal graphs share an entry."""
    parts = graph_module.modules() if graph_module is not None else ()
    nodes = [node for part in parts for node in getattr(getattr(part, "graph", None), "nodes", ())]
    scopes = {edit.scope for edit in ScopedEdit.in_force()} - {""}
    return {scope: [at for at, node in enumerate(nodes) if in_scope(scope, node.meta)] for scope in scopes}


def in_scope(scope: str, meta: Mapping[str, Any]) -> bool:
    """An empty scope holds everything. A backward node is where the forward node that it derives from is."""
    if not scope:
        return True
    path, _, line = scope.rpartition(":")
    if path:
        frames = _FRAME.findall(meta.get("stack_trace") or "")
        files = (PurePath(file).parts for file, at in frames if int(at) == int(line))
        return any(_ends_with(file, PurePath(path).parts) for file in files)
    modules = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    return any(_is_module(scope, *entry) for entry in modules.values())


def _is_module(scope: str, path: str, kind: object) -> bool:
    names = tuple(name for name in re.findall(r"\w+", path) if name not in _NOT_NAMES)
    class_name = str(getattr(kind, "__name__", kind)).rpartition(".")[2]
    return scope == class_name or _ends_with(names, tuple(scope.split(".")))


def _ends_with(whole: tuple[str, ...], end: tuple[str, ...]) -> bool:
    return whole[-len(end) :] == end
