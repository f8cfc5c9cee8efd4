"""What is known about the ATen and library calls that a wrapper makes. The dump itself says little."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kernlint.model.dtypes import is_float
from kernlint.model.rewrite_ops import rewrite_op

_VIEWS = frozenset(
    "alias as_strided chunk conj _conj detach diagonal expand narrow permute reshape _reshape_alias select "
    "slice split split_with_sizes squeeze t transpose unbind unfold unsafe_split unsqueeze view _unsafe_view "
    "view_as_complex view_as_real".split()
)
_COMPLEX = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}
_SAME = "same"
# The dtypes of each op's results, by a part of its name. The last entry repeats.
_RESULT_DTYPES: dict[str, tuple[str | None, ...]] = {
    "backward": (_SAME,),
    "randint_like": (_SAME,),
    "attention": (_SAME, "float32", "int64"),
    "native_dropout": (_SAME, "bool"),
    "_norm": (_SAME, "float32"),
    "_int_mm": ("int32",),
    "_scaled_mm": (None,),
    "_scaled_grouped_mm": (None,),
    **dict.fromkeys(("argsort", "nonzero", "randperm", "randint", "multinomial", "bincount"), ("int64",)),
    **dict.fromkeys(("searchsorted", "bucketize"), ("int64",)),
    **dict.fromkeys(("sort", "topk", "kthvalue", "median", "mode", "cummax", "cummin"), (_SAME, "int64")),
    **dict.fromkeys(("with_indices", "adaptive_max_pool", "unique", "_embedding_bag"), (_SAME, "int64")),
    **dict.fromkeys(("mm", "conv", "cumsum", "cumprod", "index", "scatter", "gather", "pool"), (_SAME,)),
    **dict.fromkeys(
        ("mul", "add", "sub", "cat", "clone", "upsample", "grid_sampler", "masked_select"), (_SAME,)
    ),
    **dict.fromkeys(
        ("all_gather", "reduce_scatter", "all_reduce", "all_to_all", "broadcast", "histc"), (_SAME,)
    ),
    **dict.fromkeys(("_like", "bernoulli", "softmax", "flip", "roll", "embedding", "_to_copy"), (_SAME,)),
}
KNOWN_NAMESPACES = ("", "aten", "_c10d_functional", "c10d_functional")


def is_view(target: str) -> bool:
    namespace, _, name = target.rpartition(".")
    return namespace in ("aten", "prims") and name in _VIEWS


def returns_its_argument(target: str) -> bool:
    return target.endswith(("_", ".wait_tensor"))


def view_dtype(target: str, dtype: str | None) -> str | None:
    if target.endswith("view_as_complex"):
        return _COMPLEX.get(dtype or "")
    if target.endswith("view_as_real"):
        return next((real for real, complex_ in _COMPLEX.items() if complex_ == dtype), None)
    return dtype


def rewrite_dtypes(
    target: str, first: str | None, args: Sequence[Any], stated: str | None
) -> tuple[str | None, ...]:
    """Of the results of kernlint's own ops, given the first argument's type and any that the call names."""
    is_split = bool(args) and args[-1] != 1  # each part of the keys gives a result in float32
    dtypes: dict[str | None, tuple[str | None, ...]] = {
        "attention": ("float32" if is_split else first, "float32"),
        "attention_backward": (first,),
        "block_mask": ("int32",),
        "linear_loss": ("int32", "float32", "float32", "float32", stated or first, "float32"),
        "linear_loss_whole": ("int32", "float32", "float32", "int32", first),
    }
    return dtypes.get(rewrite_op(target), ())


def result_dtypes(target: str, operands: Sequence[str | None]) -> tuple[str | None, ...]:
    """The dtypes that `target` gives its results, or nothing for an op that is not known."""
    namespace, _, name = target.rpartition(".")
    if namespace not in KNOWN_NAMESPACES:
        return ()
    complex_or_float = (d for d in operands if d and d.startswith("complex")), filter(is_float, operands)
    same = next(complex_or_float[0], None) or next(complex_or_float[1], None) or next(iter(operands), None)
    dtypes = next((dtypes for part, dtypes in _RESULT_DTYPES.items() if part in name), ())
    return tuple(same if dtype == _SAME else dtype for dtype in dtypes)
