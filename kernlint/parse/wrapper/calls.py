"""What each call in a wrapper does: allocations, views, assertions, launches and library work."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from kernlint.inductor.metadata import metadata
from kernlint.model.expr import UNKNOWN, Expr, evaluate, symbols, term
from kernlint.model.graph import Launch
from kernlint.model.kernel import Kernel, Parameter
from kernlint.model.source import Location
from kernlint.parse.tree import UnreadableError
from kernlint.parse.wrapper import library_ops
from kernlint.parse.wrapper.drafts import (
    UNFOLLOWED,
    BufferDraft,
    Extents,
    Heap,
    MemoryEvent,
    PendingCall,
    PyList,
    Size,
    View,
    contiguous,
    dtype_among,
    expr_of,
    extents_of,
    size_of,
    views_in,
)
from kernlint.parse.wrapper.result_shapes import result_shapes

_ALLOCATOR = re.compile(
    r"(?:torch\.)?(?:(empty|zeros)|(?:empty|rand|tracked_empty)_strided(?:_([a-z0-9]+)(?:_pinned)?)?)"
)
_ON_SIZES = {
    **{"math.floor": "floor", "math.ceil": "ceil", "math.trunc": "trunc", "int": "trunc"},
    **{"min": "min", "max": "max", "abs": "abs", "triton.cdiv": "cdiv", "ceildiv": "cdiv"},
}
# Each gives its first argument, or something that stands for it, as a tensor descriptor does.
_PASS_THROUGH = re.compile(
    r"c_void_p|copy_(?:if_)?misaligned|list|tuple|.*Descriptor\.from_tensor|.*\.create_\dd_tma_descriptor"
)
_CHECKS = re.compile(
    r"(?:assert_|check_memory|record_function)\w*|print|len|isinstance|run_intermediate_hooks|track_tensor"
)


class WrapperCalls:
    """The replay keeps the attributes behind `_place` current."""

    def __init__(self, kernels: Mapping[str, Kernel], location: Location) -> None:
        self.heap = Heap()
        self.examples: dict[str, int] = {}
        self.kernels = kernels
        self.location = location
        self.scope: str | None = None
        self.conditional = False
        self.source_ops: tuple[str, ...] = ()
        self.source_nodes: tuple[str, ...] = ()
        self.rng_state: str | None = None

    @property
    def _place(self) -> dict[str, Any]:
        """The fields that launches and calls share."""
        names = ("location", "scope", "conditional", "source_ops", "source_nodes")
        return {name: getattr(self, name) for name in names}

    def function(self, path: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if allocator := _ALLOCATOR.fullmatch(path):
            return self._allocate(allocator, args, kwargs)
        if len(args) >= 3 and isinstance(base := args[0], View):
            if path == "reinterpret_tensor":
                offset = term("+", base.offset, expr_of(args[3])) if args[3:] else base.offset
                return base.strided(args[1], args[2], offset)
            if path in ("as_strided", "torch.as_strided"):
                return base.strided(args[1], args[2], expr_of(args[3]) if args[3:] else base.offset)
            if path == "alloc_from_pool" and len(args) == 5:
                return View(base.buffer, dtype_among(args), extents_of(args[3]), extents_of(args[4]), UNKNOWN)
        if path.startswith(("assert_size_stride", "assert_tensor_metadata")) and len(args) >= 3:
            return self._learn_layouts(args)
        if _PASS_THROUGH.fullmatch(path) and args:
            return args[0]
        if path in _ON_SIZES and args:
            return size_of(term(_ON_SIZES[path], *map(expr_of, args)))
        if path == "align" and args:
            return size_of(term("*", term("cdiv", expr_of(args[0]), 64), 64))
        if path.startswith("extern_kernels."):
            return self._library("extern", path.partition(".")[2], None, args, kwargs)
        if path.startswith(("torch.ops.", "aten.", "inductor_ops.", "_quantized.")):
            namespace, name, overload, *_ = *path.removeprefix("torch.ops.").split("."), None, None
            return self._library("op", f"{namespace}.{name}", overload, args, kwargs)
        if path == "torch.stack":  # of what a loop has collected
            return self._library("op", "aten.stack", None, args, kwargs)
        if not _CHECKS.fullmatch(path) and any(views_in(PyList([*args, *kwargs.values()]))):
            raise UnreadableError(f"kernlint does not know what {path}() does with its tensors")
        return UNFOLLOWED

    def _allocate(self, allocator: re.Match[str], args: list[Any], kwargs: dict[str, Any]) -> View:
        shape = extents_of(args[0]) if args else None
        strides = contiguous(shape) if allocator[1] else extents_of(args[1]) if args[1:] else None
        device = kwargs.get("device", "cuda" if allocator[2] == "p2p" else allocator[2])
        device = device.partition(":")[0] if isinstance(device, str) else None
        buffer = BufferDraft("", "allocation", self.location, device)
        self.heap.adopt(buffer)
        self.heap.events.append(MemoryEvent("allocate", buffer, self.location))
        return buffer.lay_out(dtype_among([*args, kwargs.get("dtype")]), shape, strides)

    def _learn_layouts(self, args: list[Any]) -> None:
        groups = [arg.items for arg in args[:3] if isinstance(arg, PyList)]
        for view, shape, strides in zip(*groups, strict=False) if len(groups) == 3 else [args[:3]]:
            if isinstance(view, View):
                view.shape = self._stated(view.shape, shape)
                view.strides = self._stated(view.strides, strides)
                view.dtype = dtype_among(args[3:]) or view.dtype

    def _stated(self, example: Extents | None, value: Any) -> Extents | None:
        """Prefer what an assertion states, since it names the symbols, unless only the example is known."""
        stated = extents_of(value)
        if stated is None or example is None or len(stated) != len(example):
            return example if stated is None else stated
        return tuple(
            new if evaluate(new, self.examples) is not None else old
            for old, new in zip(example, stated, strict=True)
        )

    def launch(self, name: str, args: list[Any]) -> None:
        kernel = self.kernels.get(name)
        views: dict[str, Any] = {}
        scalars: dict[str, int | float | None] = {}
        symbolic: dict[str, Expr] = {}
        for parameter, value in _bind(kernel, args):
            if isinstance(value, View):
                views[parameter.name] = value
                if value.dtype is None and value.buffer.layout.dtype is None:
                    value.buffer.layout.dtype = parameter.dtype
            else:
                expr = expr_of(value)
                scalars[parameter.name] = expr if isinstance(expr, float) else evaluate(expr, self.examples)
                if symbols(expr):
                    symbolic[parameter.name] = expr
        self.heap.events.append(Launch(name, views, scalars, symbolic, **self._place))

    def record(
        self, kind: str, target: str, args: list[Any], kwargs: dict[str, Any], **more: Any
    ) -> PendingCall:
        # A list may be cleared later, and the call saw it as it is now.
        args = [PyList(list(arg.items)) if isinstance(arg, PyList) else arg for arg in args]
        pending = PendingCall(
            {"kind": kind, "target": target, "args": args, "kwargs": kwargs, **self._place, **more}
        )
        self.heap.events.append(pending)
        return pending

    def _library(
        self, kind: str, target: str, overload: str | None, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        operands = list(views_in(PyList([*args, *kwargs.values()])))
        first = operands[0] if operands else None
        is_view = first is not None and library_ops.is_view(target)
        pending = self.record(
            kind, target, args, kwargs, overload=overload, is_view=is_view, rng_state=self.rng_state
        )
        if first and is_view:
            dtype = dtype_among(args) or library_ops.view_dtype(target, first.known_dtype)
            return View(first.buffer, dtype, offset=UNKNOWN)
        if isinstance(kwargs.get("out"), View):
            pending.mutated = (kwargs["out"],)
            return kwargs["out"]
        if first and args and library_ops.returns_its_argument(target):
            pending.mutated = tuple(views_in(args[0])) if target.endswith("_") else ()
            return args[0]
        if first and target == "fsdp.all_gather_copy_in":
            return self._gather_buffer(pending, first, args)
        stated = dtype_among([kwargs.get("out_dtype"), kwargs.get("dtype"), *args])
        likely = (stated,) if stated else library_ops.result_dtypes(target, [v.known_dtype for v in operands])
        likely = (
            library_ops.rewrite_dtypes(target, first.known_dtype if first else None, args, stated) or likely
        )
        result = self.result(pending, first.buffer.device if first else None, likely)
        result.buffer.likely_shapes = result_shapes(target, args, kwargs)
        return result

    def _gather_buffer(self, pending: PendingCall, first: View, args: list[Any]) -> PyList:
        """FSDP copies its shards into this rank's part of one buffer, and returns that part and the whole."""
        count, ranks, *_ = *(expr_of(arg) for arg in args if isinstance(arg, (int, Size))), UNKNOWN, UNKNOWN
        if given := [arg for arg in args if isinstance(arg, View)]:  # later releases allocate it beforehand
            whole, pending.mutated = given[0], (given[0],)
        else:
            whole = self.result(pending, first.buffer.device, ())
            whole.dtype, whole.shape, whole.strides = dtype_among(args), (term("*", count, ranks),), (1,)
        return PyList([View(whole.buffer, whole.dtype, (count,), (1,), UNKNOWN), whole])

    def result(self, pending: PendingCall, device: str | None, likely: tuple[str | None, ...]) -> View:
        buffer = BufferDraft("", "result", self.location, device, likely_dtypes=likely, producer=pending)
        self.heap.adopt(buffer)
        pending.result = buffer.layout
        return pending.result

    def discard(self, value: Any) -> None:
        """A library call that stands alone is there for its effect, and is taken to return nothing."""
        if isinstance(value, View) and not value.buffer.name and value.buffer.producer:
            value.buffer.producer.result = None
            self.heap.forget(value.buffer)

    def item(self, owner: View, index: Any) -> Any:
        """`owner[index]`: a slice of a tensor, or one of the tensors that a call returned."""
        buffer = owner.buffer
        if isinstance(index, slice):
            start, stop = expr_of(index.start or 0), expr_of(index.stop)
            return View(buffer, owner.dtype, (term("-", stop, start),), (1,), term("+", owner.offset, start))
        if type(index) is not int:
            return UNFOLLOWED
        if owner is not buffer.layout or buffer.origin != "result" or owner.shape is not None:
            return View(buffer, owner.dtype, offset=UNKNOWN)
        if index not in buffer.items:
            likely = buffer.likely_dtypes[index : index + 1] or buffer.likely_dtypes[-1:]
            part = BufferDraft(
                "", "result", buffer.location, buffer.device, likely_dtypes=likely, producer=buffer.producer
            )
            part.likely_shapes = buffer.likely_shapes[index : index + 1]
            buffer.items[index] = part.layout
            self.heap.hold(buffer.items[index])
        return buffer.items[index]


def _bind(kernel: Kernel | None, args: list[Any]) -> list[tuple[Parameter, Any]]:
    """Pair arguments with parameters. Releases differ in whether a user kernel's constants are passed."""
    views = [arg for arg in args if isinstance(arg, View)]
    if kernel is None or not kernel.parameters:
        return [(Parameter(f"arg{position}", "pointer", None), view) for position, view in enumerate(views)]
    pointers = [p for p in kernel.parameters if p.kind == "pointer"]
    grid = [Parameter(name, "scalar", "int32") for name in metadata(kernel).grid_arguments]
    for parameters in ([p for p in kernel.parameters if p.kind != "constexpr"], list(kernel.parameters)):
        pairs = list(zip([*parameters, *grid], args, strict=False))
        if [p for p, arg in pairs if isinstance(arg, View)] == pointers:
            return pairs
    if len(views) != len(pointers):
        raise UnreadableError(f"the launch of {kernel.name} does not match its signature")
    return list(zip(pointers, views, strict=True))
