"""Follows the expressions of a wrapper."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from kernlint.model.dtypes import ITEM_BYTES
from kernlint.model.expr import OPERATIONS, UNKNOWN, term
from kernlint.model.source import Skipped
from kernlint.parse import tree
from kernlint.parse.outline import Outline
from kernlint.parse.tree import Node, UnreadableError
from kernlint.parse.wrapper.calls import Calls
from kernlint.parse.wrapper.drafts import (
    UNFOLLOWED,
    Bag,
    Size,
    View,
    expr_of,
    size_of,
)
from kernlint.parse.wrapper.methods import call_method

MAX_LIST_ITEMS = 100_000
# Checkpointing runs a random op through one of these. Each takes the op at this position, then its arguments.
_WRAPPED_OP_AT = {"graphsafe_run_with_rng_state": 0, "run_and_save_rng_state": 0, "run_with_rng_state": 1}


class Expressions(ABC):
    def __init__(self, outline: Outline, calls: Calls) -> None:
        self.skipped: list[Skipped] = []
        self._outline, self._calls = outline, calls
        self._defined = {text.name for text in outline.kernels} | set(calls.kernels)

    @abstractmethod
    def _lookup(self, name: str) -> Any: ...

    @abstractmethod
    def _invoke(self, name: str, args: list[Any]) -> Any: ...

    def _skip(self, reason: str) -> None:
        self.skipped.append(Skipped(self._calls.location, reason, "code"))

    def _value(self, node: Node) -> Any:
        if isinstance(node, tree.Literal):
            return node.value
        if isinstance(node, tree.Name):
            return self._lookup(node.id)
        if isinstance(node, tree.Items):
            return Bag([self._value(item) for item in node.items])
        if isinstance(node, tree.Invoke):
            return self._call(node)
        if isinstance(node, tree.Operation):
            return _operation(node.op, [self._value(arg) for arg in node.args])
        if isinstance(node, tree.Subscript):
            return self._subscript(self._value(node.owner), self._value(node.items[0]))
        if isinstance(node, tree.Slice):
            return slice(*(part and self._value(part) for part in node))
        if (
            isinstance(node, tree.Attribute)
            and tree.dotted(node.owner) == "torch"
            and node.name in ITEM_BYTES
        ):
            return node.name
        if isinstance(node, tree.Unsupported) and node.what == "unpacked arguments":
            raise UnreadableError("it unpacks arguments into a call")
        return UNFOLLOWED

    def _subscript(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, View):
            return self._calls.item(owner, index)
        if isinstance(owner, Bag) and type(index) is int and -len(owner.items) <= index < len(owner.items):
            return owner.items[index]
        return Size(UNKNOWN) if isinstance(owner, Size) else UNFOLLOWED

    def _call(self, node: tree.Invoke) -> Any:
        function = node.function
        path = tree.dotted(function) or ""
        if (at := _WRAPPED_OP_AT.get(path.rpartition(".")[2])) is not None and node.args[at:]:
            given = {name: arg for name, arg in node.kwargs.items() if name != "rng_state"}
            state = node.kwargs.get("rng_state")
            self._calls.rng_state = (state and tree.dotted(state) or "").partition("_")[2]
            result = self._call(tree.Invoke(node.args[at], node.args[at + 1 :], given))
            self._calls.rng_state = None
            return Bag([UNFOLLOWED, result]) if path.endswith("save_rng_state") else result
        is_method = isinstance(function, tree.Attribute) and (
            not path or isinstance(self._lookup(path.partition(".")[0]), (View, Bag))
        )
        receiver = self._value(function.owner) if is_method and isinstance(function, tree.Attribute) else None
        args = [self._value(arg) for arg in node.args]
        kwargs = {name: self._value(arg) for name, arg in node.kwargs.items()}
        if subgraph := self._subgraph(function, path):
            return self._invoke(subgraph, args)
        if isinstance(receiver, View) and isinstance(function, tree.Attribute):
            return call_method(self._calls, receiver, function.name, args, kwargs)
        if isinstance(receiver, Bag) and path.endswith(".clear"):
            return self._calls.heap.replace_items(receiver, [])
        if isinstance(function, tree.Attribute) and function.name in ("append", "extend"):
            return None  # a loop collects its results, and only its stack of them is followed
        name = path.removesuffix(".run")
        name = self._outline.stand_ins.get(name, name)
        if path.endswith(".run") or name in self._defined:
            if name not in self._defined:
                self._defined.add(name)
                self._skip(f"{name} is launched, but its definition is not in the input")
            return self._calls.launch(name, args)
        return self._calls.function(path or "an expression", args, kwargs)

    def _subgraph(self, function: Node, path: str) -> str | None:
        if isinstance(function, tree.Subscript) and tree.dotted(function.owner) == "self.partitions":
            index, partitions = tree.plain(function.items[0]), self._outline.partitions
            path = (
                partitions[index]
                if type(index) is int and 0 <= index < len(partitions)
                else f"partition_{index}"
            )
        return path if path in self._outline.functions and path != "call" else None


def _operation(op: str, args: list[Any]) -> Any:
    if op == "*" and isinstance(args[0], Bag) and type(args[1]) is int:
        return (
            Bag(args[0].items * args[1])
            if len(args[0].items) * abs(args[1]) <= MAX_LIST_ITEMS
            else UNFOLLOWED
        )
    if op in OPERATIONS and all(isinstance(arg, (int, float, Size)) for arg in args):
        return size_of(term(op, *map(expr_of, args)))
    return UNFOLLOWED
