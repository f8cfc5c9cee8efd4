"""Lowers a Triton function's statements to operations in static single assignment form."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any, Literal

from kernlint.model.dtypes import HALF_PRECISION, is_float
from kernlint.model.expr import OPERATIONS, UNKNOWN, Expr, Term, evaluate, symbols, term
from kernlint.model.kernel import Accumulator, IndexVariable, Loop, Parameter
from kernlint.parse import intrinsics, tree
from kernlint.parse.tree import Node, Statement, UnreadableError
from kernlint.parse.triton_types import dtype_named
from kernlint.parse.values import NO_VARIABLES, Emitter, Value, common_dtype, common_shape, expr_of, items_of

_OPCODES = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floordiv", "%": "mod", "pow": "pow"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr", "neg": "neg", "not": "not", "~": "not"},
    **{"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
}
_COMPARISONS = frozenset(("<", "<=", ">", ">=", "==", "!=", "not"))
_LIBRARIES = frozenset(("tl", "triton", "triton_helpers", "libdevice", "tl_math"))
# Inductor's names: `xindex` runs over an axis, `x1` is a digit of it, and `xmask` keeps it in bounds.
_AXIS_NAME = re.compile(r"([xyz]|z\d_|r\d_|r)(index|mask|\d+)")


class Body(Emitter):
    def __init__(
        self,
        parameters: tuple[Parameter, ...],
        fixed: dict[str, int],
        helpers: Collection[str],
        generated: bool,
    ) -> None:
        """`generated` says that Inductor wrote the body, so that its names mean something."""
        super().__init__({p.name: p.dtype for p in parameters if p.kind == "pointer"})
        self.constants = dict(fixed)
        self.loops: list[Loop] = []
        self.accumulators: list[Accumulator] = []
        self._helpers = helpers
        self._generated = generated
        self._loop_count = self._branch_count = 0
        self._names: dict[str, Any] = {p.name: self._parameter(p) for p in parameters}

    def _parameter(self, parameter: Parameter) -> Value:
        if parameter.kind == "pointer":
            return self.emit("arg", (), "pointer", (), parameter.name)._replace(
                expr=0, pointer=parameter.name
            )
        if parameter.kind == "constexpr":
            value = self.emit("arg", (), "int32", (), parameter.name)
            return value._replace(expr=parameter.name, is_literal=True)
        value = self.emit("arg", (), parameter.dtype, (), parameter.name)
        return value._replace(expr=self.constants.get(parameter.name, parameter.name))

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
            elif statement.kind not in ("pass", "comment", "return"):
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
        if isinstance(result, int) and self.loop is None and self.branch is None:
            if constexpr or self._generated:
                self.constants[name] = result
            if constexpr:
                return self.constant(result)._replace(expr=name)
        if not isinstance(result, Value):
            return result
        if self._generated and (match := _AXIS_NAME.fullmatch(name)):
            return self._axis_value(name, match[1], match[2], result)
        if result.expr == UNKNOWN and result.pointer is None:
            return result._replace(expr=name)
        return result

    def _axis_value(self, name: str, axis: str, role: str, value: Value) -> Value:
        if role == "mask":
            return value._replace(variables=NO_VARIABLES, is_bounds_mask=True)
        if role == "index" and value.expr in self.variables:
            return value
        length = expr_of(self._names.get(f"{axis}numel"))
        digit = (1, length) if role == "index" else _digit(value.expr, f"{axis}index", length)
        self.variables[name] = IndexVariable(name, axis, *digit)
        return value._replace(expr=name, variables=frozenset((name,)))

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
        self.lower(statement.body)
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

    def _close_phis(self, carried: dict[str, Value], loop: int, first: int) -> None:
        used = {source for op in self.ops[first:] for source in op.inputs}
        for name, phi in carried.items():
            for last in self.operands((self._names[name],)):
                op = self.ops[phi.op]
                self.ops[phi.op] = op._replace(inputs=(*op.inputs, last.op), variables=last.variables)
            is_index = phi.dtype == "pointer" or (self._generated and _AXIS_NAME.fullmatch(name))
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
            if decided and not arms:
                self.lower(body)
                return
            if decided != 0:
                if outer is None:
                    self.branch, self._branch_count = self._branch_count, self._branch_count + 1
                self._names = dict(before)
                self.lower(body)
                arms.append(self._names)
                self.branch = outer
            rest = () if decided else following
        self._names = self._merged(before, arms)

    def _merged(self, before: dict[str, Any], arms: list[dict[str, Any]]) -> dict[str, Any]:
        merged = dict(before)
        for arm in arms:
            for name, value in arm.items():
                if value is before.get(name):
                    continue
                merged[name] = _Undecided((merged[name], value)) if name in merged else value
        return merged

    def _lookup(self, name: str) -> Any:
        if name not in self._names:
            return (
                name if name in self._helpers else self.unknown(f"it uses `{name}`, which it does not define")
            )
        value = self._names[name]
        if isinstance(value, _Undecided):
            inputs = self.operands(value.choices)
            pointers = {choice.pointer for choice in inputs}
            value = self.emit("phi", inputs, common_dtype(inputs), common_shape(inputs))
            value = self._names[name] = value._replace(pointer=pointers.pop() if len(pointers) == 1 else None)
        return value

    def _value(self, node: Node) -> Any:
        """A `Value`, or something fixed at compile time: a number, a dtype's name, a tuple, None."""
        if isinstance(node, tree.Name):
            return self._lookup(node.id)
        if isinstance(node, tree.Literal):
            return node.value
        if isinstance(node, tree.Operation):
            return self._operation(node.op, [self._value(arg) for arg in node.args])
        if isinstance(node, tree.Invoke):
            return self._call(node)
        if isinstance(node, tree.Attribute):
            return self._attribute(node)
        if isinstance(node, tree.Items):
            return tuple([self._value(item) for item in node.items])
        if isinstance(node, tree.Subscript):
            return self._subscript(node)
        return self.unknown(
            f"it uses syntax that kernlint does not read ({getattr(node, 'what', 'a literal')})"
        )

    def _operation(self, op: str, args: list[Any]) -> Any:
        if op in OPERATIONS and all(isinstance(arg, (int, float)) for arg in args):
            number = term(op, *args)
            if isinstance(number, (int, float)):
                return number
        if op in ("==", "!=") and all(isinstance(arg, str) for arg in args):  # two dtypes
            return OPERATIONS[op](*args)
        inputs = self.operands(args)
        if len(inputs) != len(args):
            return self.unknown(f"it applies `{op}` to something other than numbers", inputs)
        if op == "if":
            decided = evaluate(inputs[0].expr, self.constants)
            return (
                intrinsics.call(self, "tl", "where", tuple(inputs), {})
                if decided is None
                else args[2 - bool(decided)]
            )
        dtype = "bool" if op in _COMPARISONS else common_dtype(inputs)
        if op == "/" and dtype is not None and (dtype in HALF_PRECISION or not is_float(dtype)):
            dtype = "float32"
        value = self.emit(_OPCODES[op], inputs, dtype, common_shape(inputs))
        if is_float(dtype):
            return value
        pointers = [operand.pointer for operand in inputs if operand.pointer]
        return value._replace(
            expr=_index_arithmetic(op, [operand.expr for operand in inputs]),
            pointer=pointers[0] if len(pointers) == 1 and dtype == "pointer" else None,
            pointee=inputs[0].pointee,
            is_bounds_mask=op == "&" and all(operand.is_bounds_mask for operand in inputs),
            is_literal=all(operand.is_literal for operand in inputs),
        )

    def _is_library(self, path: str | None) -> bool:
        return path is not None and path.partition(".")[0] in _LIBRARIES

    def _call(self, node: tree.Invoke) -> Any:
        function, receiver = node.function, []
        if isinstance(function, tree.Name):
            library, name = "", function.id
        elif isinstance(function, tree.Attribute):
            library, name = tree.dotted(function.owner) or "", function.name
            if not self._is_library(library):
                library, receiver = "tl", [self._value(function.owner)]
        else:
            return self.unknown("it calls the result of an expression")
        args = (*receiver, *[self._value(arg) for arg in node.args])
        kwargs = {key: self._value(arg) for key, arg in node.kwargs.items()}
        return intrinsics.call(self, library, name, args, kwargs)

    def _attribute(self, node: tree.Attribute) -> Any:
        if self._is_library(tree.dotted(node.owner)):
            return dtype_named(node.name) or node.name
        owner = self._value(node.owner)
        if isinstance(owner, Value) and node.name in ("dtype", "type"):
            return self.pointee.get(owner.pointer) if owner.pointer else owner.dtype
        if isinstance(owner, Value) and node.name == "shape" and owner.shape is not None:
            return tuple(
                size if isinstance(size, int) else self.constant(0)._replace(expr=size)
                for size in owner.shape
            )
        if isinstance(owner, str) and node.name == "element_ty":
            return owner
        return self.unknown(f"it uses the attribute `{node.name}`", self.operands((owner,)))

    def _subscript(self, node: tree.Subscript) -> Any:
        owner = self._value(node.owner)
        new_axes = [isinstance(item, tree.Literal) and item.value is None for item in node.items]
        whole = all(
            new or item == tree.Slice(None, None, None)
            for new, item in zip(new_axes, node.items, strict=True)
        )
        if isinstance(owner, Value) and whole:
            if not any(new_axes):
                return owner
            shape = None
            if owner.shape is not None:
                sizes = iter(owner.shape)
                shape = (*[1 if new else next(sizes, 1) for new in new_axes], *sizes)
            return owner._replace(op=self.emit("expand", (owner,), owner.dtype, shape).op, shape=shape)
        items, position = items_of(owner), tree.plain(node.items[0])
        if items is not None and type(position) is int and -len(items) <= position < len(items):
            return items[position]
        return self.unknown("it indexes a value", self.operands((owner,)))


class _Undecided:
    """A name that branches leave different. It becomes a phi only if it is read afterwards."""

    def __init__(self, choices: tuple[Any, ...]) -> None:
        self.choices: tuple[Any, ...] = tuple(
            inner
            for choice in choices
            for inner in (choice.choices if isinstance(choice, _Undecided) else (choice,))
        )


def _index_arithmetic(op: str, args: list[Expr]) -> Expr:
    if op == "not":
        return term("==", args[0], 0)
    if op not in OPERATIONS or UNKNOWN in args:
        return UNKNOWN
    if op == "+" and args[0] == 0:
        return args[1]
    return term(op, *args)


def _digit(expr: Expr, index: str, length: Expr) -> tuple[Expr, Expr]:
    """The divisor and extent of `index // divisor % extent`, where either step may be missing."""
    modulus = None
    if isinstance(expr, Term) and expr.op == "%":
        expr, modulus = expr.args
    divisor: Expr = 1
    if isinstance(expr, Term) and expr.op == "//":
        expr, divisor = expr.args
    if expr != index or index in symbols(divisor):
        return UNKNOWN, UNKNOWN
    if modulus is not None:
        return divisor, modulus
    return divisor, length if divisor == 1 else term("cdiv", length, divisor)
