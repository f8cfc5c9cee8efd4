"""What kind of work a wrapper's library call is."""

from kernlint.analysis.patterns.flow import Work
from kernlint.model.graph import Call, Tensor
from kernlint.model.rewrite_ops import rewrite_op

_NORMS = {
    "aten._fused_rms_norm": "RMSNorm",
    "aten.rms_norm": "RMSNorm",
    "aten.native_layer_norm": "LayerNorm",
    "aten.layer_norm": "LayerNorm",
}
_SIZED_BY_DATA = frozenset(
    f"aten.{name}"
    for name in "nonzero masked_select _unique _unique2 unique_dim unique_consecutive bincount".split()
)
_INDEXING = ("aten.index", "aten.index_put", "aten.index_put_", "aten._index_put_impl_")


def norm_kind(call: Call) -> str | None:
    return _NORMS.get(call.target.removesuffix("_backward"))


def is_aten(call: Call) -> bool:
    return call.kind == "op" and call.target.startswith(("aten.", "prims."))


def is_custom(work: Work) -> bool:
    """An op of the program's own, which its author could change."""
    call = work.call
    if call is None or call.kind != "op":
        return False
    return not (is_aten(call) or work.is_collective or rewrite_op(call.target))


def is_sized_by_data(call: Call) -> bool:
    """Whether the host must read a count from the device before the call can go on."""
    if call.target in _INDEXING:
        indices = call.args[1] if call.args[1:] and isinstance(call.args[1], tuple) else ()
        if any(isinstance(index, Tensor) and index.dtype in ("bool", "uint8") for index in indices):
            return True
    return call.sized_by_data or call.target in _SIZED_BY_DATA
