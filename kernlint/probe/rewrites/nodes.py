"""Reading Dynamo's graph: what a node computes, however the program spelt it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

_SYNONYMS = {
    **{f"i{name}": name for name in ("add", "sub", "mul", "and", "or")},
    **dict.fromkeys(("truediv", "itruediv", "true_divide", "divide"), "div"),
    **dict.fromkeys(("type_as", "type", "float", "double", "half", "bfloat16", "long", "int", "bool"), "to"),
    **dict.fromkeys(("swapaxes", "swapdims"), "transpose"),
    "multiply": "mul",
    "subtract": "sub",
    "negative": "neg",
    "concat": "cat",
    "concatenate": "cat",
}
_COPIES = frozenset({"to", "contiguous", "clone"})
_RESHAPES = frozenset(
    {"view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"}
)
_SHAPE_QUERIES = frozenset({"size", "dim", "numel", "sym_size", "getattr"})
_LIKE_ANOTHER = frozenset({"expand_as", "view_as", "reshape_as", "to"})
_KEYWORDS = {"self": "input", "axis": "dim", "keepdims": "keepdim"}


def example(value: Any) -> Any:
    """A node's fake value. Anything else comes back as it is, with the nodes inside it replaced."""
    return torch.fx.node.map_arg(value, lambda node: node.meta.get("example_value"))


def is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(example(value), torch.Tensor)


def op(node: Any) -> str:
    """One name for a method, a function, an operator and their in-place forms. Empty unless it is torch's."""
    if not isinstance(node, Node) or node.op not in ("call_method", "call_function"):
        return ""
    target = getattr(node.target, "overloadpacket", node.target)
    if not isinstance(target, str):
        home = getattr(target, "__module__", None) or "torch"
        is_custom = home.startswith("torch._ops.") and not home.endswith(".aten")
        if is_custom or home.partition(".")[0] not in ("torch", "_operator", "builtins", "math"):
            return ""
        target = getattr(target, "__name__", "")
    name = target.strip("_")
    return _SYNONYMS.get(name, name)


def arguments(node: Node, names: str, **defaults: Any) -> SimpleNamespace:
    """A call's arguments by name. `names` are the positional ones, and what was not given is None."""
    keywords = {_KEYWORDS.get(name, name): value for name, value in node.kwargs.items()}
    given = {**dict(zip(names.split(), node.args, strict=False)), **keywords}
    return SimpleNamespace(**{**dict.fromkeys(names.split()), **defaults, **given})


def source(node: Node) -> Node:
    """The tensor that a cast, view or other op of one tensor works on."""
    return node.all_input_nodes[0]


def readers(node: Node) -> list[Node]:
    """The users that need its values, and not only its shape or type."""
    users = (user for user in node.users if op(user) not in _SHAPE_QUERIES or is_tensor(user))
    return [user for user in users if op(user) not in _LIKE_ANOTHER or source(user) is node]


def is_unused(node: Node, depth: int = 4) -> bool:
    """Whether nothing comes of it, as of a copy that is kept only for debugging. AOTAutograd drops it."""
    if not (depth and op(node) and is_tensor(node)):
        return False
    writes = any(may_write(node, tensor) for tensor in tensors_in(node.all_input_nodes))
    return not writes and all(is_unused(reader, depth - 1) for reader in readers(node))


def is_copy(node: Any) -> bool:
    """Whether it gives the same values in the same shape, perhaps in another layout or floating type."""
    if op(node) not in _COPIES or not (is_tensor(node) and is_tensor(source(node))):
        return False
    new, old = example(node), example(source(node))
    both_float = new.is_floating_point() and old.is_floating_point()
    return bool(new.device == old.device and (both_float or new.dtype == old.dtype))


def is_reshape(node: Any) -> bool:
    """Whether it gives the same values in the same order."""
    return op(node) in _RESHAPES and example(node).dtype == example(source(node)).dtype


def is_view(node: Any) -> bool:
    """Whether it shares the memory of its source, and writes nothing there."""
    if not (op(node) and is_tensor(node) and node.all_input_nodes and is_tensor(source(node))):
        return False
    new, old = example(node), example(source(node))
    is_same_values = op(node) in _COPIES or op(node) in _RESHAPES or new is not old
    return is_same_values and new.dtype == old.dtype and shares_memory(new, old)


def shares_memory(first: Any, second: Any) -> bool:
    return is_plain(first) and is_plain(second) and bool(torch._C._is_alias_of(first, second))


def is_plain(tensor: Any) -> bool:
    """Not sparse, nested, sharded, quantized by a subclass, or inside `vmap`."""
    return (
        type(tensor) is torch._subclasses.FakeTensor
        and tensor.layout == torch.strided
        and not (tensor.is_nested or torch._C._functorch.is_functorch_wrapped_tensor(tensor))
    )


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(example(value)) if isinstance(leaf, torch.Tensor)]


def may_write(node: Node, tensor: Any) -> bool:
    """Dynamo ran each op on these fake tensors, so none of torch's wrote one whose version is still 0."""
    if not any(shares_memory(tensor, each) for each in tensors_in(node.all_input_nodes)):
        return False
    if getattr(node.target, "is_traced", False):  # an earlier replacement
        return bool(tensor._version)
    if isinstance(node.target, torch._ops.HigherOrderOperator) or not op(node):
        return bool(node.op != "output")
    if not tensor._version or is_view(node) or node not in readers(source(node)):
        return False
    # An op that writes returns what it wrote, or nothing. Norms and embeddings also update other arguments.
    is_silent = not is_tensor(node) or "norm" in op(node) or "embedding" in op(node)
    return is_silent or shares_memory(example(node), tensor)


def call(node: Node, args: Any, kwargs: Any) -> Any:
    """The node's op, on other arguments."""
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


def between(first: Node, last: Node) -> Iterator[Node]:
    while first is not last and (first := first.next) is not last:
        yield first


def hint(size: Any) -> int:
    """A size in the batch that is being compiled. It adds no guard, so only a cost may rest on it."""
    if isinstance(size, torch.SymInt):
        return int(size.node.hint or 0)  # one that depends on the data has none
    return int(size)


def elements(tensor: Any) -> int:
    return math.prod(map(hint, tensor.shape))


def surely(condition: Any) -> bool:
    """Whether it holds for all sizes that the graph takes. `bool(condition)` would add a guard instead."""
    return bool(statically_known_true(condition))


def surely_equal(first: Any, second: Any) -> bool:
    """For two shapes, or two lists of strides."""
    return len(first) == len(second) and all(surely(a == b) for a, b in zip(first, second, strict=True))
