"""Finds the program's modules, optimizers and tensors, and names them as the user would."""

from __future__ import annotations

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# Attributes through which a wrapper holds the module that it wraps. They are left out of names.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_WRAPPERS = ("DistributedDataParallel", "DataParallel")


@dataclass
class _Root:
    """A module that no other holds. Of several of one class, the first to run gets the plain name."""

    kind: str
    name: str | None = None


class TensorScan:
    """Asks the garbage collector, so that nothing of the program's has to be patched."""

    def __init__(self) -> None:
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._modules: dict[int, tuple[weakref.ref[Any], _Root, str]] = {}  # with the path from the root
        self._named: Counter[str] = Counter()  # roots, by class

    def take(self) -> list[Any]:
        """Name the modules that are new, and return every tensor. It takes some tenths of a second."""
        torch = sys.modules["torch"]
        kinds = {
            kind: base
            for base in (torch.nn.Module, torch.optim.Optimizer, torch.Tensor)
            for kind in _family(base)
        }
        found: dict[type, list[Any]] = {base: [] for base in kinds.values()}
        for thing in [thing for thing in gc.get_objects() if type(thing) in kinds]:
            found[kinds[type(thing)]].append(thing)
        self.optimizers.update(found[torch.optim.Optimizer])
        self._modules = {key: entry for key, entry in self._modules.items() if entry[0]() is not None}
        modules = [module for module in found[torch.nn.Module] if not _is_the_compilers(module)]
        inner = {id(child) for module in modules for _, child in _children(module)}
        seen: set[int] = set()
        roots = (module for module in modules if id(module) not in inner)
        for root in sorted(roots, key=lambda module: -len(_children(module))):
            core = _unwrapped(root)
            _, owner, path = self._modules.get(id(core)) or (None, _Root(type(core).__name__), "")
            self._add(root, owner, path, seen)
        return found[torch.Tensor]

    def module(self, key: int) -> str | None:
        """The name of the module with this `id`: its outermost owner's class, then the path from there."""
        reference, root, path = self._modules.get(key) or (None, None, "")
        return self._name(root) + path if root and reference and reference() is not None else None

    def weights(self) -> Iterator[tuple[Any, str, str]]:
        """Each parameter and buffer, with its module and its name there."""
        for reference, root, path in list(self._modules.values()):
            fields = getattr(reference(), "__dict__", {})
            module = (self._name(root) if self._named[root.kind] else root.kind) + path
            for name, tensor in (*fields.get("_parameters", {}).items(), *fields.get("_buffers", {}).items()):
                if tensor is not None:
                    yield tensor, module, name

    def _name(self, root: _Root) -> str:
        if root.name is None:
            self._named[root.kind] += 1
            root.name = root.kind + (f"#{number}" if (number := self._named[root.kind]) > 1 else "")
        return root.name

    def _add(self, module: Any, root: _Root, path: str, seen: set[int]) -> None:
        if id(module) not in seen:
            seen.add(id(module))
            _, root, path = self._modules.setdefault(id(module), (weakref.ref(module), root, path))
            for attribute, child in _children(module):
                self._add(child, root, path if _wraps(module, attribute) else f"{path}.{attribute}", seen)


def _family(base: type) -> Iterator[type]:
    yield base
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        yield from _family(kind)


def _is_the_compilers(module: Any) -> bool:
    kind = type(module := _unwrapped(module))
    is_graph = isinstance(module, sys.modules["torch"].fx.GraphModule)
    return is_graph or kind.__module__.startswith("torch._")


def _children(module: Any) -> list[tuple[str, Any]]:
    return [(name, child) for name, child in vars(module).get("_modules", {}).items() if child is not None]


def _wraps(module: Any, attribute: str) -> bool:
    return attribute in _WRAPPED or type(module).__name__ in _WRAPPERS


def _unwrapped(module: Any) -> Any:
    inner = next((child for name, child in _children(module) if _wraps(module, name)), None)
    return module if inner is None else _unwrapped(inner)


tensor_scan = TensorScan()
