"""Eager operators: seeing them on a real device, and describing them for the journal."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .. import events
from .allocations import device_of, tensors_in
from .settings import group_sizes

_ALLOCATES_ONLY = ("empty", "new_empty", "resize_", "set_", "record_stream", "_unsafe_view", "lift")
_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")

_pinned: weakref.WeakSet[Any] = weakref.WeakSet()  # storages
_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()


class Listener:
    """Tells `heard` of each operator in this thread while it is on. Compiled code runs with it off."""

    def __init__(self, heard: Callable[..., object], tracer_starts: Callable[[], object]) -> None:
        self.tracer_starts = tracer_starts  # `make_fx`, `export` and the like must not find it on
        self._heard = heard
        self._mode: Any = None

    def is_on(self) -> bool:
        stack = sys.modules["torch.utils._python_dispatch"]._get_current_dispatch_mode_stack()
        return any(mode is self._mode for mode in stack)

    def switch(self, on: bool) -> None:
        if not on and (self._mode is None or not self.is_on()):
            return
        from torch.utils import _python_dispatch as dispatch

        self._mode = self._mode or _mode_class()(self._heard)
        _listeners.add(self)
        # The program may be inside modes of its own, which it will expect to find on top.
        stack = [dispatch._pop_mode() for _ in range(sys.modules["torch"]._C._len_torch_dispatch_stack())]
        for mode in [self._mode] * on + [mode for mode in reversed(stack) if mode is not self._mode]:
            dispatch._push_mode(mode)


@functools.cache
def _mode_class() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    from ..hooks import hide_from_dynamo, wrap

    class Mode(TorchDispatchMode):
        supports_higher_order_operators = True

        def __init__(self, heard: Callable[..., object]) -> None:
            super().__init__()
            self.heard = heard

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # or Dynamo would compile nothing under it

        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if hasattr(op, "_schema") and any(kind.__name__ == "DTensor" for kind in types):
                return NotImplemented  # it comes back as operators on the local tensors
            result = op(*args, **(kwargs or {}))
            self.heard(op, args, kwargs or {}, result)
            return result

    hide_from_dynamo(Mode.__torch_dispatch__, callees_too=True)
    wrap(TorchDispatchMode, "__enter__", before=_make_way)
    return Mode


def _make_way(mode: Any) -> None:
    if mode.is_infra_mode():
        for listener in _listeners:
            if listener.is_on():
                listener.tracer_starts()


def _is_collective(op: Any) -> bool:
    return op.namespace in _COLLECTIVES


def does_work(op: Any, made_memory: bool) -> bool:
    """Views and allocations run nothing on the device."""
    name = op.overloadpacket.__name__
    if name.startswith(_ALLOCATES_ONLY) or sys.modules["torch"].Tag.inplace_view in op.tags:
        return False
    copies = name in ("_local_scalar_dense", "_to_copy")  # perhaps to the host
    return made_memory or copies or op._schema.is_mutable or _is_collective(op)


def _by_name(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    given = {argument.name: argument.default_value for argument in op._schema.arguments}
    return dict(given | dict(zip(given, args, strict=False)) | kwargs)


def written(op: Any, args: Any, kwargs: Any, result: Any) -> list[Any]:
    """Its results, and the tensors that it changes in place."""
    given = _by_name(op, args, kwargs)
    mutated = [given.get(a.name) for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
    return list({id(tensor): tensor for tensor in tensors_in([result, mutated])}.values())


def describe(op: Any, args: Any, kwargs: Any, writes: list[Any], device: str) -> tuple[Any, ...]:
    """Hashable, since most operators of a step repeat."""
    given = _by_name(op, args, kwargs)
    aside = device == "cuda" and _on_a_side_stream()

    def layout(tensor: Any) -> _Layout:
        found = _layout(tensor)
        if device_of(tensor) == "cpu" != device:
            found["host"] = "pinned" if _is_pinned(tensor, given) else "pageable"
        return found

    def operand(name: str, value: Any) -> Any:
        if name == "dropout_p":  # other floats change from step to step, and cost the same
            return bool(value)
        if isinstance(value, (list, tuple)):
            tensors = tuple(map(layout, tensors_in(value)))
            return tensors or tuple(item for item in value if isinstance(item, int))
        return next(map(layout, tensors_in(value)), value if isinstance(value, (int, str)) else None)

    return (
        str(op.overloadpacket),
        tuple(operand(name, value) for name, value in zip(given, args, strict=False)),
        tuple((name, operand(name, value)) for name, value in kwargs.items()),
        tuple(map(layout, writes)),
        _is_collective(op) and (given.get("async_op") is True or aside),
        aside,
        _group_size(given) if _is_collective(op) else None,
    )


def describe_launch(name: str, tensors: list[Any]) -> tuple[Any, ...]:
    """As an operator that reads them all, since nothing says which it writes."""
    return name, tuple(map(_layout, tensors)), (), (), False, _on_a_side_stream(), None


def note_pinned(op: Any, kwargs: Any, result: Any) -> None:
    """Fake tensors do not remember it."""
    if kwargs.get("pin_memory") or op.overloadpacket.__name__ == "_pin_memory":
        _pinned.update(tensor.untyped_storage() for tensor in tensors_in(result))


def _is_pinned(tensor: Any, given: dict[str, Any]) -> bool:
    """With no GPU a data loader pins nothing, so a copy that asks not to block is taken to come from one."""
    torch = sys.modules["torch"]
    if not events.faking():
        return bool(tensor.is_pinned())
    return bool(given.get("non_blocking")) or (
        torch._C._has_storage(tensor) and tensor.untyped_storage() in _pinned
    )


def _group_size(given: dict[str, Any]) -> int | None:
    if (group := given.get("process_group")) is not None:
        return int(sys.modules["torch"].distributed.ProcessGroup.unbox(group).size())
    name: Any = given.get("group_name")
    return int(name.size()) if hasattr(name, "size") else group_sizes().get(name)


class _Layout(dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.values()))


def _layout(tensor: Any) -> _Layout:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        plain = tensor.layout == torch.strided and not tensor.is_nested
        known = plain and all(isinstance(size, int) for size in tensor.shape)
        shape, strides = (tuple(tensor.shape), tensor.stride()) if known else (None, None)
        return _Layout(dtype=str(tensor.dtype).removeprefix("torch."), shape=shape, strides=strides)


def _on_a_side_stream() -> bool:
    cuda = sys.modules["torch"].cuda
    return bool(cuda.is_initialized() and cuda.current_stream().stream_id)
