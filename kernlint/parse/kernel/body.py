"""Lowers a Triton function's statements to operations in static single assignment form."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

from kernlint.inductor.decorator import Decorator
from kernlint.model.expr import UNKNOWN, Expr, evaluate
from kernlint.model.kernel import Accumulator, Loop, Parameter
from kernlint.parse import tree
from kernlint.parse.kernel.axes import AXIS_NAME, as_axis_value
from kernlint.parse.kernel.expressions import ExpressionLowering, Undecided
from kernlint.parse.kernel.triton_types import dtype_named
from kernlint.parse.kernel.values import SsaValue, TritonCall, expr_of, items_of
from kernlint.parse.tree import Node, Statement, UnreadableError

_DEEPEST_CALL = 8
_MOST_CALLS = 1000  # helpers that call each other twice would otherwise grow exponentially


class _Returned(Exception):
    """Carries a helper's result out of its statements."""


class BodyLowering(ExpressionLowering):
    def __init__(
        self, parameters: tuple[Parameter, ...], decorator: Decorator, outside: Mapping[str, str]
    ) -> None:
        super().__init__({p.name: p.dtype for p in parameters if p.kind == "pointer"}, outside)
        self.constants = {
            name: value for name, value in decorator.constants.items() if isinstance(value, int)
        }
        self.loops: list[Loop] = []
        self.accumulators: list[Accumulator] = []
        self._generated = decorator.generated  # only then do the names in the body mean something
        self._loop_count = self._branch_count = 0
        self._arguments = {p.name: self._parameter(p, decorator) for p in parameters}
        self._inlines = decorator.kind == "user"
        self._functions: dict[str, Statement] = {}
        self._globals: dict[str, Any] = {}
        self._depth = self._calls = 0
        self._is_certain = True

    def lower_module(self, statements: tuple[Statement, ...]) -> None:
        """The kernel is the last statement. Before it are the helpers and constants that it uses."""
        *before, kernel = statements
        self._functions = {tree.name_of(s): s for s in before if s.kind == "def" and self._inlines}
        self.lower(tuple(s for s in before if s.kind == "assign"))
        self._globals, self._names = self._names, self._names | self._arguments
        self.lower(kernel.body)

    def _invoke(self, library: str, call: TritonCall) -> Any:
        """A user's own helper is inlined, as Triton does."""
        helper = None if library else self._functions.get(call.name)
        if helper is None or self._depth >= _DEEPEST_CALL or self._calls >= _MOST_CALLS:
            return super()._invoke(library, call)
        assert isinstance(helper.value, tree.Invoke)
        caller = self._names, self.line, self._depth, self._is_certain
        self._names = dict(self._globals)
        self._names |= {parameter: self._value(default) for parameter, default in helper.value.kwargs.items()}
        self._names |= {**dict(zip(tree.parameters_of(helper), call.args, strict=False)), **call.kwargs}
        self._depth, self._calls, self._is_certain = self._depth + 1, self._calls + 1, True
        try:
            self.lower(helper.body)
        except _Returned as returned:
            return returned.args[0]
        finally:
            self._names, self.line, self._depth, self._is_certain = caller
        return None

    def _return(self, statement: Statement) -> None:
        """The kernel's own early exits change nothing for the blocks that do the work."""
        if self._depth and self._is_certain:
            raise _Returned(self._value(statement.value))
        if self._depth:
            self.unknown("a helper of it returns from inside a loop or a run-time branch")

    def _lower_maybe(self, statements: tuple[Statement, ...]) -> None:
        """Statements that run or not, as values at run time decide."""
        was_certain, self._is_certain = self._is_certain, False
        self.lower(statements)
        self._is_certain = was_certain

    def _parameter(self, parameter: Parameter, decorator: Decorator) -> Any:
        name = parameter.name
        if parameter.kind == "pointer":
            value, block = self.emit("arg", (), "pointer", (), name), decorator.descriptor_block(name)
            # A descriptor stands for a whole block, and which elements that covers is left unknown.
            return value._replace(pointer=name, expr=UNKNOWN if block else 0, shape=block or ())
        if isinstance(fixed := decorator.constants.get(name), str):
            return (fixed.startswith("tl.") and dtype_named(fixed[3:])) or fixed
        if fixed is None and name in decorator.constants:
            return None
        if parameter.kind == "constexpr":
            return self.emit("arg", (), "int32", (), name)._replace(expr=name, is_literal=True)
        return self.emit("arg", (), parameter.dtype, (), name)._replace(expr=self.constants.get(name, name))

    def lower(self, statements: tuple[Statement, ...]) -> None:
        for statement in statements:
            self.line = statement.line
            if statement.kind == "assign":
                result = self._value(statement.value)
                for target in statement.targets:
                    self._assign(target, result, statement.constexpr)
            elif statement.kind == "expr":
                self._value(statement.value)
            elif statement.kind in ("for", "while"):
                self._loop(statement)
            elif statement.kind == "if":
                self._branches(statement)
            elif statement.kind == "return":
                self._return(statement)
            elif statement.kind not in ("pass", "comment"):
                raise UnreadableError(f"it holds a `{statement.kind}` statement")

    def _assign(self, target: Node, result: Any, constexpr: bool = False) -> None:
        if isinstance(target, tree.Name):
            self._names[target.id] = self._named(target.id, result, constexpr)
        elif isinstance(target, tree.Items):
            items = items_of(result)
            if items is None or len(items) != len(target.items):
                inputs = self.operands((result,))
                items = tuple(self.unknown("it unpacks an unknown result", inputs) for _ in target.items)
            for inner, item in zip(target.items, items, strict=True):
                self._assign(inner, item)
        else:
            self.unknown("it assigns to something other than a name")

    def _named(self, name: str, result: Any, constexpr: bool = False) -> Any:
        if isinstance(result, int) and self.loop is None and self.branch is None and not self._depth:
            if constexpr or self._generated:
                self.constants[name] = result
            if constexpr:
                return self.constant(result)._replace(expr=name)
        if not isinstance(result, SsaValue):
            return result
        if self._generated and (known := as_axis_value(name, result, self._names, self.variables)):
            return known
        if result.expr == UNKNOWN and result.pointer is None:
            return result._replace(expr=name)
        return result

    def _loop(self, statement: Statement) -> None:
        bounds = self._bounds(statement)
        loop, parent, first = self._loop_count, self.loop, len(self.ops)
        self._loop_count += 1
        self.loop = loop
        before = dict(self._names)
        carried = {}
        for name in dict.fromkeys(n for s in tree.walk(statement.body) for n in tree.target_names(s.targets)):
            if initial := self.operands((before.get(name),)):
                phi = self.emit("phi", initial, initial[0].dtype, initial[0].shape)
                carried[name] = phi._replace(pointer=initial[0].pointer)
                self._names[name] = self._named(name, carried[name])
        for target in statement.targets:
            self._assign(target, self.emit("phi", (), "int32", ()))
        self._lower_maybe(statement.body)
        self._close_phis(carried, loop, first)
        # As in Triton, a name that a loop introduces ends with it.
        self._names = {name: self._names[name] for name in before}
        self.loop = parent
        kind = self._loop_kind(statement, bounds[2])
        self.loops.append(
            Loop(
                loop, kind, parent, *bounds, range(first, len(self.ops)), statement.line, statement.last_line
            )
        )

    def _bounds(self, statement: Statement) -> tuple[Expr, Expr, Expr]:
        source = statement.value
        is_range = isinstance(source, tree.Invoke) and (tree.dotted(source.function) or "").endswith("range")
        if not (is_range and isinstance(source, tree.Invoke) and 1 <= len(source.args) <= 3):
            self._value(source)
            return UNKNOWN, UNKNOWN, UNKNOWN
        given = [expr_of(self._value(arg)) for arg in source.args]
        return (0, given[0], 1) if len(given) == 1 else (given[0], given[1], given[2] if given[2:] else 1)

    def _loop_kind(self, statement: Statement, step: Expr) -> Literal["reduction", "rsplit", "other"]:
        if step == "XBLOCK" and "RSPLIT_SIZE" in self._names:
            return "rsplit"
        counter = next(tree.target_names(statement.targets), "")
        return "reduction" if re.fullmatch(r"r(\d_)?offset", counter) else "other"

    def _close_phis(self, carried: dict[str, SsaValue], loop: int, first: int) -> None:
        used = {source for op in self.ops[first:] for source in op.inputs}
        for name, phi in carried.items():
            for last in self.operands((self._names[name],)):
                op = self.ops[phi.op]
                self.ops[phi.op] = op._replace(inputs=(*op.inputs, last.op), variables=last.variables)
            is_index = phi.dtype == "pointer" or (self._generated and AXIS_NAME.fullmatch(name))
            if phi.op in used and phi.shape and not is_index:
                self.accumulators.append(Accumulator(name, phi.op, loop))

    def _branches(self, statement: Statement) -> None:
        outer, before = self.branch, self._names
        arms: list[dict[str, Any]] = []
        rest: tuple[Statement, ...] = (statement,)
        while rest:
            body, following = rest, rest[:0]
            decided = None
            if len(rest) == 1 and rest[0].kind == "if":
                self.line, self._names = rest[0].line, before
                decided = evaluate(expr_of(self._value(rest[0].value)), self.constants)
                body, following = rest[0].body, rest[0].orelse
            if not arms and (decided or (decided is None and body is rest)):
                self.lower(body)
                return
            if decided != 0:
                if outer is None:
                    self.branch, self._branch_count = self._branch_count, self._branch_count + 1
                self._names = dict(before)
                self._lower_maybe(body)
                arms.append(self._names)
                self.branch = outer
            rest = () if decided else following
        self._names = self._merged(before, arms)

    def _merged(self, before: dict[str, Any], arms: list[dict[str, Any]]) -> dict[str, Any]:
        merged = dict(before)
        for arm in arms:
            for name, value in arm.items():
                if value is not before.get(name):
                    merged[name] = Undecided(merged[name], value) if name in merged else value
        return merged
