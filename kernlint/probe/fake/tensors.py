"""Tensors with no memory behind them, except where a program or the compiler must read values."""

from __future__ import annotations

import atexit
import functools
import os
import threading
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import events
from ..capture import failures
from ..hooks import patch
from . import collectives, made_up, missing_kernels, own_kernels, reading, stand_ins, values


class _SizeLimit:
    """How large a CPU tensor may be and stay real. Those of middling size may be a large model's weights."""

    def __init__(self, always: int, at_most: int, in_all: int) -> None:
        self._always, self._at_most, self._left = always, at_most, in_all

    def grants(self, nbytes: int) -> bool:
        if nbytes <= self._always:
            return True
        if nbytes > min(self._at_most, self._left):
            return False
        self._left -= nbytes
        return True


_FLOATS = _SizeLimit(always=1 << 16, at_most=1 << 22, in_all=1 << 28)
_INTEGERS = _SizeLimit(always=1 << 22, at_most=1 << 28, in_all=1 << 31)  # mostly data, whose values matter
_META = torch.device("meta")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
aten = torch.ops.aten


def install() -> None:
    """From here on tensors are fake, in every thread. Small ones on the CPU stay real."""
    torch.cuda.init()
    _keep_kernel_flag_for_each_thread()
    mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
    # Dynamo compiles nothing under a second mode, and higher-order operators refuse a subclass.
    mode.dispatch = _Router(mode).dispatch
    mode.__deepcopy__ = lambda _memo: mode  # a copy of a module belongs to the same mode
    reading.install(mode)
    mode.__enter__()
    torch.autograd.set_multithreading_enabled(False)
    atexit.register(torch._C._unset_dispatch_mode, mode._mode_key)

    def start_faking(start: Any, thread: threading.Thread) -> None:
        torch._C._set_dispatch_mode(mode)
        torch.autograd.set_multithreading_enabled(False)
        try:
            start(thread)
        finally:
            torch._C._unset_dispatch_mode(mode._mode_key)

    patch(threading.Thread, "_bootstrap_inner", start_faking)


def _keep_kernel_flag_for_each_thread() -> None:
    """While it is set, fake tensors say that they are on the meta device."""

    def get(mode: Any) -> bool:
        return bool(mode._thread_in_kernel == threading.get_ident())

    def put(mode: Any, inside: bool) -> None:
        mode._thread_in_kernel = inside and threading.get_ident()

    FakeTensorMode._thread_in_kernel = False
    FakeTensorMode.in_kernel_invocation = property(get, put)


class _Router:
    """Sends each operator to real kernels or to the fake mode, and answers those that read values."""

    def __init__(self, mode: Any) -> None:
        self._mode, self._fake_dispatch = mode, mode.dispatch
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._lock = threading.RLock()
        self._nested = False  # the fake mode is taking an operator apart

    def dispatch(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload) or op.namespace == "prim":
            return self._fake_dispatch(op, types, args, kwargs)
        if op is aten.record_stream.default or (op is aten._assert_scalar.default and events.in_graph()):
            return None
        with self._lock:
            if events.tracing() and not self._nested and _is_the_compilers(args, kwargs):
                return op(*args, **kwargs)  # under their own mode, as on a GPU
            if self._nested or events.tracing():
                # A fake kernel makes its result with `empty`. A real one would pass for known values.
                is_result = self._nested and "empty" in op.__name__
                real = not is_result and self._runs_for_real(op, args, kwargs)
                return op(*args, **kwargs) if real else self._fake_dispatch(op, types, args, kwargs)
            if not all(issubclass(kind, FakeTensor) or kind is torch.Tensor for kind in types):
                return self._fake_dispatch(op, types, args, kwargs)  # which hands it to the subclass
            if _is_composite(op):  # only inference mode leaves these whole
                with self._mode:
                    return op._op_dk(_COMPOSITE, *args, **kwargs)
            self._nested = True
            try:
                result = self._run(op, types, args, kwargs)
            except Exception as error:
                if not events.in_graph():  # there, `graphs.StandIn` has a way round
                    failures.note_if_caught(error)
                raise
            finally:
                self._nested = False
        if result is not NotImplemented and not events.in_graph():
            events.emit("op", op, args, kwargs, result)
        return result

    def _run(self, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if op is aten._pin_memory.default and not values.is_real(args[0]):
            op, args, kwargs = aten.clone.default, args[:1], {}
        stand_ins.refuse_as_size(op, args, kwargs)
        if self._runs_for_real(op, args, kwargs):
            return op(*args, **kwargs)
        if reading.may_read(op) and (answer := reading.answer(op, args, kwargs)) is not NotImplemented:
            return answer
        # An operator that only writes to its arguments needs no fake kernel. `_fused_sgd_` has none.
        only_writes = op._schema.is_mutable and not op._schema.returns and op.namespace != "inductor"
        result: Any = None if only_writes else self._fake(op, types, args, kwargs)
        if result is NotImplemented:  # the fake mode refuses even a subclass that changes no operator
            plain_args, plain_kwargs = tree_map_only(torch.Tensor, _as_plain, (args, dict(kwargs)))
            result = self._fake(op, (), plain_args, plain_kwargs)
        if result is NotImplemented or torch.Tag.inplace_view in op.tags:
            return result
        if isinstance(result, FakeTensor):
            result.constant = None  # torch's own record of a value is a real tensor, which cannot be copied
        if op.namespace == "c10d":
            collectives.follow(op, args)
        elif op.namespace.startswith("_c10d_functional") and collectives.follow_functional(op, args, result):
            pass
        elif op.is_view and isinstance(args[0], FakeTensor):
            pass  # values belong to storages
        elif not values.follow(op, args, kwargs, result):
            stand_ins.follow(op, args, kwargs, result)
            made_up.follow(op, args, kwargs, result)
        elif op is aten._to_copy.default and result.is_cpu:
            return values.of(result)
        return result

    def _fake(self, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if kernel := own_kernels.find(op):
            with self._mode:
                return kernel(*args, **kwargs)
        try:
            return self._fake_dispatch(op, types, args, kwargs)
        except Exception as error:
            if not missing_kernels.is_at_fault(op, error):
                raise
            return missing_kernels.find_result(op, args, kwargs, error)

    def _runs_for_real(self, op: Any, args: Any, kwargs: Any) -> bool:
        if self._mode.in_kernel_invocation or not all(map(_is_on_host, tree_leaves((args, kwargs)))):
            return False
        if op.namespace not in ("aten", "prims", "profiler"):
            return False
        if op.is_view or op._schema.is_mutable or op.namespace == "profiler":
            return True
        shapes, options = tree_map_only(torch.Tensor, lambda tensor: tensor.to(_META), (args, dict(kwargs)))
        if any(argument.name == "device" and argument.kwarg_only for argument in op._schema.arguments):
            options["device"] = _META
        for name in options.keys() & {"generator", "pin_memory"}:
            options[name] = None
        try:
            results = values.tensors_in(op(*shapes, **options))
        except Exception:
            return True  # its size depends on values, or it is wrong and should say so for real
        limit = _FLOATS if any(result.is_floating_point() for result in results) else _INTEGERS
        return limit.grants(sum(result.nbytes for result in results if values.has_storage(result)))


def _is_the_compilers(args: Any, kwargs: Any) -> bool:
    fakes = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, FakeTensor)]
    return bool(fakes) and not any(map(reading.is_the_programs, fakes))


def _as_plain(tensor: Any) -> Any:
    return torch.Tensor._make_subclass(torch.Tensor, tensor) if values.is_plain(tensor) else tensor


def _is_on_host(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        is_sparse = values.is_plain(value) and value.layout != torch.strided
        return (is_sparse or values.is_real(value)) and bool(value.is_cpu)
    return value.type == "cpu" if isinstance(value, torch.device) else not isinstance(value, torch.SymInt)


@functools.cache
def _is_composite(op: Any) -> bool:
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    own_kernels = ("CUDA", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    return (
        op.namespace == "aten"
        and torch._C._dispatch_has_kernel(op.name())
        and has(_COMPOSITE)
        and not any(map(has, own_kernels))
    )
