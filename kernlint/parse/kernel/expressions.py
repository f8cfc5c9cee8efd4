"""Lowers the expressions of a Triton function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernlint.model.dtypes import HALF_PRECISION, is_float
from kernlint.model.expr import OPERATIONS, UNKNOWN, Expr, evaluate, term
from kernlint.parse import tree
from kernlint.parse.kernel import intrinsics
from kernlint.parse.kernel.triton_types import dtype_named
from kernlint.parse.kernel.values import Emitter, SsaValue, TritonCall, common_dtype, common_shape, items_of
from kernlint.parse.tree import Node

_OPCODES = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floordiv", "%": "mod", "pow": "pow"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr", "neg": "neg", "not": "not", "~": "not"},
    **{"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
}
_COMPARISONS = frozenset(("<", "<=", ">", ">=", "==", "!=", "not"))


class ExpressionLowering(Emitter):
    def __init__(self, pointee: dict[str, str | None], outside: Mapping[str, str]) -> None:
        """`outside` has what the kernel's module imports or defines, each with its full path."""
        super().__init__(pointee)
        self.constants: dict[str, int] = {}
        self._outside = outside
        self._names: dict[str, Any] = {}

    def _lookup(self, name: str) -> Any:
        if name not in self._names:
            is_known = name in self._outside
            return name if is_known else self.unknown(f"it uses `{name}`, which it does not define")
        value = self._names[name]
        if isinstance(value, Undecided):
            inputs = self.operands(value.choices)
            pointers = {choice.pointer for choice in inputs}
            value = self.emit("phi", inputs, common_dtype(inputs), common_shape(inputs))
            value = self._names[name] = value._replace(pointer=pointers.pop() if len(pointers) == 1 else None)
        return value

    def _value(self, node: Node) -> Any:
        """A `SsaValue`, or something fixed at compile time: a number, a dtype's name, a tuple, None."""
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
        if op in ("==", "!=") and (None in args or all(isinstance(arg, str) for arg in args)):
            return OPERATIONS[op](*args)
        inputs = self.operands(args)
        if len(inputs) != len(args):
            return self.unknown(f"it applies `{op}` to something other than numbers", inputs)
        if op == "if":
            decided = evaluate(inputs[0].expr, self.constants)
            if decided is None:
                return intrinsics.lower("tl", TritonCall(self, "where", tuple(inputs), {}))
            return args[1] if decided else args[2]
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

    def _library_path(self, node: Node) -> str | None:
        """`node` as a path into Triton or Inductor's helpers, if it is one."""
        head, dot, rest = (tree.dotted(node) or "").partition(".")
        path = self._outside.get(head, head) + dot + rest
        return path if path.partition(".")[0] in intrinsics.LIBRARIES else None

    def _call(self, node: tree.Invoke) -> Any:
        function, receiver = node.function, []
        if path := self._library_path(function):
            library, _, name = path.rpartition(".")
        elif isinstance(function, tree.Name):
            library, name = "", function.id
        elif isinstance(function, tree.Attribute):
            library, name, receiver = "tl", function.name, [self._value(function.owner)]
        else:
            return self.unknown("it calls the result of an expression")
        args = (*receiver, *[self._value(arg) for arg in node.args])
        kwargs = {key: self._value(arg) for key, arg in node.kwargs.items()}
        return self._invoke(library, TritonCall(self, name, args, kwargs))

    def _invoke(self, library: str, call: TritonCall) -> Any:
        return intrinsics.lower(library, call)

    def _attribute(self, node: tree.Attribute) -> Any:
        if self._library_path(node.owner):
            return dtype_named(node.name) or node.name
        owner = self._value(node.owner)
        if isinstance(owner, (int, float)):  # Triton makes a scalar tensor of a number that is given a name
            owner = self.constant(owner)
        if isinstance(owner, SsaValue) and node.name in ("dtype", "type"):
            return self.pointee.get(owner.pointer) if owner.pointer else owner.dtype
        if isinstance(owner, SsaValue) and node.name == "shape" and owner.shape is not None:
            return tuple(
                size if isinstance(size, int) else self.constant(0)._replace(expr=size)
                for size in owner.shape
            )
        if isinstance(owner, SsaValue) and node.name == "T":
            return intrinsics.lower("tl", TritonCall(self, "trans", (owner,), {}))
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
        if isinstance(owner, SsaValue) and whole:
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


class Undecided:
    """A name that branches leave different. It becomes a phi only if it is read afterwards."""

    def __init__(self, *choices: Any) -> None:
        self.choices: list[Any] = []
        for choice in choices:
            self.choices += choice.choices if isinstance(choice, Undecided) else [choice]


def _index_arithmetic(op: str, args: list[Expr]) -> Expr:
    if op == "not":
        return term("==", args[0], 0)
    if op not in OPERATIONS or UNKNOWN in args:
        return UNKNOWN
    if op == "+" and args[0] == 0:
        return args[1]
    return term(op, *args)
