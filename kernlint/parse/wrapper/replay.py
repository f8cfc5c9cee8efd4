"""Replays a wrapper's statements without running them, to get the actions of one call."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernlint.model.dtypes import ITEM_BYTES
from kernlint.model.expr import OPERATIONS, UNKNOWN, evaluate, term
from kernlint.model.kernel import Kernel
from kernlint.model.run import Layout
from kernlint.model.source import Skipped, SourceModule
from kernlint.parse import tree
from kernlint.parse.outline import Outline, origins
from kernlint.parse.syntax import Syntax
from kernlint.parse.tree import Node, Statement, UnreadableError
from kernlint.parse.wrapper.calls import WrapperCalls
from kernlint.parse.wrapper.drafts import (
    UNFOLLOWED,
    BufferDraft,
    MemoryEvent,
    PyList,
    Size,
    View,
    expr_of,
    size_of,
)
from kernlint.parse.wrapper.examples import ExampleInputs
from kernlint.parse.wrapper.methods import call_method
from kernlint.parse.wrapper.records import RecordBuilder

MAX_STATEMENTS = 2_000_000  # after subgraphs are inlined
MAX_CALL_DEPTH = 20
MAX_LIST_ITEMS = 100_000
# Checkpointing runs a random op through one of these. Each takes the op at this position, then its arguments.
_WRAPPED_OP_AT = {"graphsafe_run_with_rng_state": 0, "run_and_save_rng_state": 0, "run_with_rng_state": 1}
_SYMBOL = re.compile(r"[su]\d+")


@dataclass
class _Frame:
    first_line: int
    names: dict[str, Any] = field(default_factory=dict)
    returned: Any = None
    has_returned: bool = False


class _TooLargeError(Exception):
    pass


class WrapperReplay:
    def __init__(
        self,
        outline: Outline,
        kernels: Mapping[str, Kernel],
        syntax: Syntax,
        module: SourceModule,
        inputs: Sequence[int | Layout | None] = (),
    ) -> None:
        """`inputs` go before those that its capture usually saw."""
        self.skipped: list[Skipped] = []
        self._outline = outline
        self._calls = WrapperCalls(kernels, module.location(outline.functions["call"].first))
        self._defined = {text.name for text in outline.kernels} | set(kernels)
        self._syntax, self._locate = syntax, module.location
        self._parsed: dict[str, Statement | None] = {}
        self._frames = [_Frame(0)]
        self._examples = ExampleInputs(inputs or (module.run.inputs if module.run else ()))
        self._inputs: dict[str, Any] = {}
        self._arguments = PyList([])
        self._statements_left = MAX_STATEMENTS

    def run(self) -> dict[str, Any]:
        """The fields of `Graph` that come from its wrapper."""
        outputs = None
        try:
            self._read_examples()
            outputs = self._invoke("call", [self._arguments])
        except (_TooLargeError, UnreadableError) as error:
            self._skip(f"the wrapper was not read to its end: {error}")
        builder = RecordBuilder(self._calls.examples)
        inputs = {
            name: builder.tensor(v) if isinstance(v, View) else None for name, v in self._inputs.items()
        }
        actions = tuple(builder.actions(self._calls.heap.events))
        items = outputs.items if isinstance(outputs, PyList) else [outputs] if outputs else []
        returned = tuple(builder.tensor(item) if isinstance(item, View) else None for item in items)
        return {
            "inputs": inputs,
            "steps": actions,
            "outputs": returned,
            "buffers": tuple(builder.buffers),
            "example_sizes": {name: n for name, n in self._calls.examples.items() if _SYMBOL.fullmatch(name)},
            "complete": not self.skipped,
        }

    def _function(self, name: str) -> Statement | None:
        if name not in self._parsed:
            statements = self._syntax.parse(self._outline.functions[name].text)
            self._parsed[name] = statements[0] if statements and statements[0].kind == "def" else None
        return self._parsed[name]

    def _read_examples(self) -> None:
        """The benchmark at the end of a module builds an example of each input and constant."""
        name = next(
            (n for n in ("get_args", "benchmark_compiled_module") if n in self._outline.functions), None
        )
        function = self._function(name) if name else None
        for statement in function.body if function else ():
            if statement.kind == "assign":
                try:
                    sample = self._value(statement.value)
                except UnreadableError:
                    continue
                self._examples.written.update(dict.fromkeys(tree.target_names(statement.targets), sample))
        self._calls = WrapperCalls(self._calls.kernels, self._calls.location)

    def _invoke(self, name: str, args: list[Any]) -> Any:
        function = self._function(name)
        if function is None:
            raise UnreadableError(f"the definition of {name}() cannot be read")
        if len(self._frames) > MAX_CALL_DEPTH:
            raise _TooLargeError(f"subgraphs nest over {MAX_CALL_DEPTH} deep")
        calls, frame = self._calls, _Frame(self._outline.functions[name].first)
        outer_scope, outer_location = calls.scope, calls.location
        calls.scope = None if name == "call" else name
        self._frames.append(frame)
        parameters = [n for n in tree.parameters_of(function) if n != "self"]
        for parameter, value in zip(parameters, args, strict=False):
            self._bind(parameter, value)
        self._block(function.body)
        if not frame.has_returned:
            self._skip(f"{name}() is cut off before it returns")
        for value in frame.names.values():
            calls.heap.release(value)
        self._frames.pop()
        calls.heap.hold(frame.returned)
        calls.heap.collect(calls.location)
        calls.heap.release(frame.returned)
        calls.scope, calls.location = outer_scope, outer_location
        return frame.returned

    def _block(self, statements: tuple[Statement, ...]) -> None:
        frame, calls = self._frames[-1], self._calls
        for position, statement in enumerate(statements):
            self._statements_left -= 1
            if self._statements_left < 0:
                raise _TooLargeError(f"it has over {MAX_STATEMENTS:,} statements")
            calls.location = self._locate(frame.first_line + statement.line)
            if statement.kind == "comment":
                calls.source_nodes, calls.source_ops = origins(tree.plain(statement.value))
                continue
            events_before = len(calls.heap.events)
            try:
                self._statement(statement, statements[position + 1 : position + 2])
            except UnreadableError as error:
                self._skip(f"a statement of the wrapper was not analysed: {error}")
            if frame.has_returned:
                return
            if any(not isinstance(event, MemoryEvent) for event in calls.heap.events[events_before:]):
                calls.source_nodes = calls.source_ops = ()
            calls.heap.collect(calls.location)

    def _statement(self, statement: Statement, following: tuple[Statement, ...]) -> None:
        frame, kind = self._frames[-1], statement.kind
        if kind == "assign":
            value = self._value(statement.value)
            if isinstance(value, View) and _is_reuse(statement, following):
                value = self._reuse(value)
            for target in statement.targets:
                self._assign(target, value)
        elif kind == "expr":
            self._calls.discard(self._value(statement.value))
        elif kind == "del":
            for name in tree.target_names(statement.targets):
                self._calls.heap.release(frame.names.pop(name, None))
        elif kind == "return":
            frame.returned, frame.has_returned = self._value(statement.value), True
        elif kind == "with":
            self._block(statement.body)
        elif kind in ("if", "while", "for"):
            self._undecided(statement)
        elif kind == "unreadable":
            raise UnreadableError(tree.plain(statement.value))

    def _undecided(self, statement: Statement) -> None:
        """Only run-time values say which arm runs, or how often: each is replayed once."""
        frame, calls = self._frames[-1], self._calls
        self._value(statement.value)
        outer, calls.conditional = calls.conditional, True
        kept = dict(frame.names) if statement.orelse else {}
        for value in kept.values():
            calls.heap.hold(value)
        self._block(statement.body)
        frame.has_returned = False
        for name, value in kept.items():
            self._bind(name, value)
            calls.heap.release(value)
        calls.heap.collect(calls.location)
        self._block(statement.orelse)
        calls.conditional = outer

    def _reuse(self, view: View) -> View:
        previous = view.buffer
        buffer = BufferDraft("", "reuse", self._calls.location, previous.device, previous.storage)
        buffer.likely_dtypes = previous.likely_dtypes
        self._calls.heap.events.append(MemoryEvent("reuse", buffer, self._calls.location, previous))
        buffer.likely_shapes = (view.known_shape,)
        reused = buffer.lay_out(view.dtype or previous.layout.dtype, view.shape, view.strides)
        if previous.storage.layout.known_shape is None and view.shape is not None:
            previous.storage.padded_from = reused  # Inductor recycles only memory of the very same size
        return reused

    def _assign(self, target: Node, value: Any) -> None:
        if isinstance(target, tree.Name):
            self._bind(target.id, value)
        elif isinstance(target, tree.Items):
            self._unpack(target, value)
        elif isinstance(target, tree.Subscript):
            owner, index = self._value(target.owner), self._value(target.items[0])
            if isinstance(owner, PyList) and type(index) is int and 0 <= index < MAX_LIST_ITEMS:
                if _reaches(value, owner):
                    raise UnreadableError("it puts a list inside itself")
                self._calls.heap.set_item(owner, index, value)

    def _unpack(self, target: tree.Items, value: Any) -> None:
        if value is self._arguments and not self._inputs:
            self._inputs = self._examples.inputs(list(tree.target_names(target.items)), self._calls)
            self._calls.heap.replace_items(value, list(self._inputs.values()))
        if isinstance(value, View):
            value = PyList([self._calls.item(value, index) for index in range(len(target.items))])
        if not isinstance(value, PyList) or len(value.items) != len(target.items):
            raise UnreadableError("it unpacks a value that is not known")
        for inner, item in zip(target.items, list(value.items), strict=True):
            self._assign(inner, item)

    def _bind(self, name: str, value: Any) -> None:
        if _SYMBOL.fullmatch(name):
            value = self._symbol(name, value)
        elif isinstance(value, View) and not value.buffer.name:
            value.buffer.name = name
            if value.buffer.origin == "allocation" and name.startswith("workspace"):
                value.buffer.origin = "workspace"
        names = self._frames[-1].names
        self._calls.heap.hold(value)
        self._calls.heap.release(names.get(name))
        names[name] = value

    def _symbol(self, name: str, value: Any) -> Size:
        example = evaluate(expr_of(value), self._calls.examples)
        if example is not None:
            self._calls.examples[name] = example
        return Size(name)

    def _lookup(self, name: str) -> Any:
        names = self._frames[-1].names
        if name in names:
            return names[name]
        if name not in self._inputs and (constant := self._examples.constant(name, self._calls)):
            return constant
        return Size(name) if _SYMBOL.fullmatch(name) else UNFOLLOWED

    def _skip(self, reason: str) -> None:
        self.skipped.append(Skipped(self._calls.location, reason, "code"))

    def _value(self, node: Node) -> Any:
        if isinstance(node, tree.Literal):
            return node.value
        if isinstance(node, tree.Name):
            return self._lookup(node.id)
        if isinstance(node, tree.Items):
            return PyList([self._value(item) for item in node.items])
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
        if isinstance(owner, PyList) and type(index) is int and -len(owner.items) <= index < len(owner.items):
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
            return PyList([UNFOLLOWED, result]) if path.endswith("save_rng_state") else result
        is_method = isinstance(function, tree.Attribute) and (
            not path or isinstance(self._lookup(path.partition(".")[0]), (View, PyList))
        )
        receiver = self._value(function.owner) if is_method and isinstance(function, tree.Attribute) else None
        args = [self._value(arg) for arg in node.args]
        kwargs = {name: self._value(arg) for name, arg in node.kwargs.items()}
        if subgraph := self._subgraph(function, path):
            return self._invoke(subgraph, args)
        if isinstance(receiver, View) and isinstance(function, tree.Attribute):
            return call_method(self._calls, receiver, function.name, args, kwargs)
        if isinstance(receiver, PyList) and path.endswith(".clear"):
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
    if op == "*" and isinstance(args[0], PyList) and type(args[1]) is int:
        items, times = args[0].items, args[1]
        return PyList(items * times) if len(items) * abs(times) <= MAX_LIST_ITEMS else UNFOLLOWED
    if op in OPERATIONS and all(isinstance(arg, (int, float, Size)) for arg in args):
        return size_of(term(op, *map(expr_of, args)))
    return UNFOLLOWED


def _is_reuse(statement: Statement, following: tuple[Statement, ...]) -> bool:
    """Inductor writes `new = view_of(old); del old` on one line when it recycles memory."""
    return any(after.kind == "del" and after.line == statement.line for after in following)


def _reaches(value: Any, owner: PyList) -> bool:
    items = value.items if isinstance(value, PyList) else ()
    return value is owner or any(_reaches(item, owner) for item in items)
