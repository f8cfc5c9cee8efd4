"""The shapes that a library call gives its results, for a wrapper that does not assert them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernlint.model.expr import UNKNOWN, Expr, term
from kernlint.parse.wrapper.drafts import Extents, View, expr_of, extents_of
from kernlint.parse.wrapper.library_ops import KNOWN_NAMESPACES

Shapes = tuple[Extents | None, ...]
# Takes the shape of the first argument, and a function from a position and a name to any other.
_Rule = Callable[[Extents, Callable[[int, str], Any]], Shapes]

_SAME_SHAPE = (
    "sort native_dropout cummax cummin cumsum cumprod logcumsumexp clone _to_copy flip roll _softmax "
    "_log_softmax index_put index_add index_copy index_reduce scatter scatter_add scatter_reduce "
    "masked_scatter bernoulli rand_like randn_like randint_like all_reduce broadcast"
).split()


def result_shapes(target: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Shapes:
    """Nothing for an op that is not known, or whose sizes depend on data."""
    namespace, _, name = target.rpartition(".")
    rule = _RULES.get(name) if namespace in KNOWN_NAMESPACES else None
    shape = _shape(args[0]) if args else None
    if rule is None or shape is None:
        return ()
    return rule(shape, lambda position, keyword: args[position] if args[position:] else kwargs.get(keyword))


def _shape(value: Any) -> Extents | None:
    return value.known_shape if isinstance(value, View) else None


def _along(shape: Extents, dim: Any, *sizes: Expr) -> Extents | None:
    """`shape` with `sizes` in place of one dimension, by default the last."""
    dim = -1 if dim is None else dim
    if type(dim) is not int or not -len(shape) <= dim < len(shape):
        return None
    return (*shape[: dim % len(shape)], *sizes, *shape[dim % len(shape) + 1 :])


def _one_a_row(shape: Extents, dim: Any, keep: Any) -> Shapes:
    return (_along(shape, dim, *(1,) * bool(keep)),) * 2


def _median(shape: Extents, given: Callable[[int, str], Any]) -> Shapes:
    dim = given(1, "dim")
    return ((),) if dim is None else _one_a_row(shape, dim, given(2, "keepdim"))


def _across_ranks(op: str, position: int) -> _Rule:
    def rule(shape: Extents, given: Callable[[int, str], Any]) -> Shapes:
        ranks = expr_of(given(position, "group_size"))
        return (_along(shape, 0, term(op, shape[0] if shape else UNKNOWN, ranks)),)

    return rule


def _exchanged(shape: Extents, given: Callable[[int, str], Any]) -> Shapes:
    total: Expr = 0
    for size in extents_of(given(1, "output_split_sizes")) or shape[:1]:
        total = term("+", total, size)
    return (_along(shape, 0, total),)


def _product(left: Extents | None, right: Extents | None) -> Shapes:
    return ((*left[:-1], right[-1]),) if left and right else ()


def _attention(query: Extents, given: Callable[[int, str], Any]) -> Shapes:
    """The output, and the logarithm of each row's sum."""
    output = _product(query, _shape(given(2, "value")))
    return output and (*output, query[:-1])


def _looked_up(table: Extents, given: Callable[[int, str], Any]) -> Shapes:
    indices = _shape(given(1, "indices"))
    return () if indices is None else ((*indices, *table[1:]),)


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_SAME_SHAPE, lambda shape, given: (shape, shape)),
    **dict.fromkeys(
        ("mm", "bmm", "_int_mm", "_scaled_mm"), lambda a, given: _product(a, _shape(given(1, "mat2")))
    ),
    **dict.fromkeys(
        ("addmm", "baddbmm"), lambda _, given: _product(_shape(given(1, "mat1")), _shape(given(2, "mat2")))
    ),
    **{f"_scaled_dot_product_{kind}_attention": _attention for kind in ("flash", "efficient", "cudnn")},
    "topk": lambda shape, given: (_along(shape, given(2, "dim"), expr_of(given(1, "k"))),) * 2,
    "kthvalue": lambda shape, given: _one_a_row(shape, given(2, "dim"), given(3, "keepdim")),
    "mode": lambda shape, given: _one_a_row(shape, given(1, "dim"), given(2, "keepdim")),
    **dict.fromkeys(("median", "nanmedian"), _median),
    "multinomial": lambda shape, given: (_along(shape, -1, expr_of(given(1, "num_samples"))),),
    "gather": lambda _, given: (_shape(given(2, "index")),),
    "searchsorted": lambda _, given: (_shape(given(1, "self")),),
    "embedding": _looked_up,
    "all_gather_into_tensor": _across_ranks("*", 1),
    "reduce_scatter_tensor": _across_ranks("//", 2),
    "all_to_all_single": _exchanged,
}
