"""What stands in for a compiled graph when it is called, so that the program goes on."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException

from ..capture.assumptions import assume
from . import stand_ins, values

_UNKNOWN_SIZE = 64


class _OutputLayout(NamedTuple):
    """How to make a result again, without holding on to it."""

    base: int | None  # the input or earlier result whose storage it shares
    elements: int  # of that storage
    layout: tuple[Any, ...]  # for `as_strided`
    dtype: Any
    device: Any
    typical: Any


class StandIn:
    """Runs the FX graph on fake tensors once for each set of sizes. Later calls only make its results."""

    def __init__(self, graph_module: Any) -> None:
        self._module = torch.fx.GraphModule(graph_module, copy.deepcopy(graph_module.graph))
        self._outputs: dict[Hashable, list[Any]] = {}
        self.mutated: list[int] = []  # the inputs that it writes to

    def __call__(self, inputs: list[Any]) -> Any:
        arguments = list(inputs)
        inputs.clear()  # as generated code does
        written = [arguments[index] for index in self.mutated]
        key = tuple(map(_signature, arguments))
        with torch._C._AutoDispatchBelowADInplaceOrView():  # autograd must not take results for views
            if key in self._outputs and not any(map(values.is_known, written)):
                return _remake(self._outputs[key], arguments)
            results = self._run(arguments)
        if self._can_remake(results):
            self._outputs[key] = _describe(results, arguments)
        return results

    def _run(self, arguments: list[Any]) -> Any:
        interpreter = torch.fx.Interpreter(self._module)
        try:
            return interpreter.run(*arguments)
        except (DataDependentOutputException, DynamicOutputShapeException, stand_ins.DecidesShape):
            values.forget(arguments[index] for index in self.mutated)
            return self._as_traced(arguments)
        finally:
            interpreter.env.clear()
            interpreter.args_iter = iter(())

    def _can_remake(self, results: Any) -> bool:
        """Not if the program can read true values from them."""
        visible = self._module.graph.output_node().meta.get("user_visible_output_idxs", ())
        tensors = [results[index] for index in visible if isinstance(results[index], torch.Tensor)]
        return all(map(values.has_storage, values.tensors_in(results))) and not any(
            map(values.is_known, tensors)
        )

    def _as_traced(self, arguments: list[Any]) -> list[Any]:
        """Sizes inside the graph depend on values. Its code was generated for any, so any will do."""
        sizes = {}
        for node, argument in zip(self._module.graph.find_nodes(op="placeholder"), arguments, strict=False):
            if isinstance(traced := node.meta.get("val"), torch.SymInt):
                sizes[traced.node.expr] = argument

        def concrete(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                shape, stride = ([*map(concrete, part)] for part in (value.shape, value.stride()))
                return torch.empty_strided(shape, stride, dtype=value.dtype, device=value.device)
            if not isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
                return value
            if unknown := value.node.expr.free_symbols - sizes.keys():
                assume(f"sizes that compiled code takes from values were {_UNKNOWN_SIZE}")
            return value.node.pytype(value.node.expr.subs({**dict.fromkeys(unknown, _UNKNOWN_SIZE), **sizes}))

        results = self._module.graph.output_node().args[0]
        return [concrete(node.meta["val"]) if isinstance(node, torch.fx.Node) else node for node in results]


def _signature(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.storage_offset()
    return value if isinstance(value, (int, float)) else None


def _describe(results: Any, arguments: list[Any]) -> list[Any]:
    owners: dict[Hashable, int] = {}
    outputs = []
    for index, value in enumerate([*arguments, *results]):
        if isinstance(value, torch.Tensor) and values.has_storage(value):
            storage = value.untyped_storage()
            base = owners.setdefault((storage, value.dtype), index)
            value = _OutputLayout(
                base if base != index else None,
                storage.nbytes() // value.element_size(),
                (value.shape, value.stride(), value.storage_offset()),
                value.dtype,
                value.device,
                stand_ins.typical(value),
            )
        outputs.append(value)
    return outputs[len(arguments) :]


def _remake(outputs: list[Any], arguments: list[Any]) -> list[Any]:
    made = list(arguments)
    for output in outputs:
        if not isinstance(output, _OutputLayout):
            made.append(output)
        elif output.base is None:
            whole = torch.empty(output.elements, dtype=output.dtype, device=output.device)
            stand_ins.set_typical(whole, output.typical)
            made.append(whole.as_strided(*output.layout))
        else:
            made.append(made[output.base].as_strided(*output.layout))
    return made[len(arguments) :]
