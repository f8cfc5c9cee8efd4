"""What kind of work a library call is, and the shape of those whose time arithmetic decides."""

from __future__ import annotations

import math
import re
from itertools import compress
from typing import Any, Literal, NamedTuple, get_args

from kernlint.analysis.rewritten import LinearLoss, TiledAttention, rewritten_work
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Call, Launch, Tensor, tensors_in, total_bytes
from kernlint.model.kernel import Kernel
from kernlint.model.rewrite_ops import LOSSES, rewrite_op

Kind = Literal["matmul", "attention", "convolution", "generated", "communication", "other"]
KINDS: tuple[Kind, ...] = get_args(Kind)

# The position of each matmul's first operand.
_MATMULS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2", "mm_dtype", "bmm_dtype"), 0),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "bias_addmm", "addmm_dtype", "baddbmm_dtype"), 1),
    **dict.fromkeys(("_addmm_activation", "_scaled_addmm"), 1),
}
# The same, where the second operand is a vector, is packed or is transposed. The result tells its width.
_PRODUCTS = {
    **dict.fromkeys(("mv", "dot", "vdot", "linear", "_euclidean_dist", "_weight_int4pack_mm"), 0),
    "addmv": 1,
}
_GROUPED_MATMULS = ("_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2")
_MADE_OF_MATMULS = ("_cudnn_rnn", "_cudnn_rnn_backward", "_transformer_encoder_layer_fwd")
_CONVOLUTIONS = ("convolution", "_convolution", "convolution_backward")
# For each attention op: its backend, and the positions of `dropout_p` and `is_causal`.
_ATTENTIONS = {
    "_scaled_dot_product_flash_attention": ("flash", 3, 4),
    "_scaled_dot_product_efficient_attention": ("efficient", 5, 6),
    "_scaled_dot_product_cudnn_attention": ("cudnn", 5, 6),
    "_scaled_dot_product_flash_attention_backward": ("flash", 10, 11),
    "_scaled_dot_product_efficient_attention_backward": ("efficient", 9, 11),
    "_scaled_dot_product_cudnn_attention_backward": ("cudnn", 13, 14),
}
# The same for those that take the heads after the positions, and the position of the sequences' starts.
_FLASH_ATTENTIONS = {
    "_flash_attention_forward": (7, 8, 3),
    "_flash_attention_backward": (10, 11, 6),
    "flash_attn._flash_attn_forward": (3, 5, None),
    "flash_attn._flash_attn_backward": (9, 11, None),
    "flash_attn._flash_attn_varlen_forward": (7, 9, 3),
    "flash_attn._flash_attn_varlen_backward": (13, 15, 9),
}
_SCORE_FUNCTIONS = re.compile(
    r"= (?:libdevice|tl_math)\.(?:tanh|exp|log\w*|sin|cos|erf|pow)\(|= tl\.sigmoid\("
)
_PACKED_ROWS = 16  # for which a product with four-bit weights reads them once
ALIGNED_BYTES = 16


class MatmulShape(NamedTuple):
    m: int
    n: int
    k: int
    dtype: str | None
    batch: int = 1
    alignment: int = ALIGNED_BYTES  # the bytes that every row of its tensors starts at a multiple of
    adds_a_matrix: bool = False  # and not just a row of biases
    shared_bytes: int = 0  # of an operand that is the same for the whole batch
    is_grouped: bool = False

    @property
    def operations(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k


class AttentionShape(NamedTuple):
    rows: int  # batch times heads
    queries: int
    keys: int
    head_dim: int
    dtype: str | None
    causal: bool = False
    backward: bool = False
    masked: bool = False
    dropout: bool = False
    backend: str = "cudnn"
    tf32: bool = True  # whether tensor cores may take it in float32
    functions: int = 0  # such as tanh, that it applies to each score

    @property
    def operations(self) -> int:
        """Two matmuls forward and five backward, of which a causal mask skips half."""
        scores = self.rows * self.queries * self.keys // (2 if self.causal else 1)
        return 2 * (5 if self.backward else 2) * scores * self.head_dim


class ConvolutionShape(NamedTuple):
    operations: int
    dtype: str | None
    inputs: int  # channels of one group
    outputs: int
    backward: bool
    channels_last: bool
    pointwise: bool  # of one tap, and so a matmul
    # "output", or the gradients "input" and "weight". A transposed one's output is computed as an "input".
    results: tuple[str, ...]
    groups: int
    points: int  # of the whole batch, on the side that a stride shrinks
    taps: int
    stride: int  # over all dimensions
    has_aligned_planes: bool


Shape = MatmulShape | AttentionShape | ConvolutionShape


def runs_on_device(call: Call) -> bool:
    return not call.is_view and call.target not in ("item", "tolist")


def _aten_name(call: Call) -> str:
    """An in-place form counts as the plain one."""
    return call.target.removeprefix("aten.").removesuffix("_")


def call_kind(call: Call) -> Kind:
    namespace, _, name = call.target.rpartition(".")
    if "c10d" in namespace or namespace in ("symm_mem", "_dtensor"):
        return "communication"
    own = _aten_name(call)
    if (
        own in (*_MATMULS, *_PRODUCTS, *_GROUPED_MATMULS, *_MADE_OF_MATMULS)
        or rewrite_op(call.target) in LOSSES
    ):
        return "matmul"
    if "attention" in name or "attn" in call.target:
        return "attention"
    return "convolution" if own in _CONVOLUTIONS else "other"


def kernel_kind(kernel: Kernel) -> Kind:
    """A template does a library's work."""
    if kernel.kind != "template":
        return "generated"
    if any(parameter.name == "arg_Q" for parameter in kernel.parameters):
        return "attention"
    return "convolution" if "aten.convolution" in kernel.source_ops else "matmul"


def matmul_operands(call: Call) -> tuple[Tensor, Tensor] | None:
    first = _MATMULS.get(_aten_name(call))
    operands = () if first is None else call.args[first : first + 2]
    if len(operands) == 2 and all(isinstance(operand, Tensor) for operand in operands):
        return operands[0], operands[1]
    return None


def call_shape(call: Call) -> Shape | None:
    name = _aten_name(call)
    if operands := matmul_operands(call):
        shape = _matmul(*operands, *call.writes)
        return shape and shape._replace(adds_a_matrix=name == "baddbmm" and call.target[-1] != "_")
    if name in _GROUPED_MATMULS and len(call.args) > 1:
        shape = _matmul(*call.args[:2])
        # With a matrix on the right, the groups share its columns out.
        is_shared = shape and len(known_shape(call.args[1])) == 2
        return shape and shape._replace(n=shape.n // ((is_shared and shape.batch) or 1), is_grouped=True)
    if name in _PRODUCTS and len(call.args) > _PRODUCTS[name] + 1 and call.writes:
        return _product(name, call.args[_PRODUCTS[name]], call.args[_PRODUCTS[name] + 1], call.writes[0])
    if name in _FLASH_ATTENTIONS:
        return _flash_attention(call, name)
    if work := rewritten_work(call):
        return _rewritten(work)
    if name in _ATTENTIONS:
        return _attention(call, name)
    return _convolution(call, name == "convolution_backward") if call_kind(call) == "convolution" else None


def template_shape(kernel: Kernel, launch: Launch | None) -> MatmulShape | AttentionShape | None:
    """Flex attention's blocks are data. Where it has a block mask, that is taken to skip half of them."""
    if kernel.kind != "template" or launch is None:
        return None
    tensors = launch.tensors
    queries, keys = known_shape(tensors.get("arg_Q")), known_shape(tensors.get("arg_K"))
    if len(queries) > 2 and len(keys) > 2:
        sparse = kernel.constants.get("SPARSE_KV_BLOCK_SIZE", keys[-2]) < keys[-2]
        sizes = math.prod(queries[:-2]), queries[-2], keys[-2], queries[-1]
        backward, functions = "arg_DO" in tensors, len(set(_SCORE_FUNCTIONS.findall(kernel.source)))
        shape = AttentionShape(*sizes, tensors["arg_Q"].dtype, sparse, backward, backend="flex")
        return shape._replace(
            tf32="FLOAT32_PRECISION : tl.constexpr = 'ieee'" not in kernel.source, functions=functions
        )
    return _matmul(tensors.get("arg_A"), tensors.get("arg_B"))


def _rewritten(work: TiledAttention | LinearLoss) -> Shape:
    """As in flex attention, a mask is taken to hide half of the tiles."""
    if isinstance(work, LinearLoss):
        return MatmulShape(work.rows, work.classes, work.width, work.dtype, work.products)
    return AttentionShape(
        *work.sizes, work.dtype, work.skips, work.backward, work.has_bias, work.drops, "tiles"
    )


def known_shape(operand: Any) -> tuple[int, ...]:
    """Empty unless it is a tensor of known sizes."""
    if not isinstance(operand, Tensor) or operand.shape is None or None in operand.shape:
        return ()
    return tuple(size or 0 for size in operand.shape)


def _matmul(left: Any, right: Any, *results: Tensor) -> MatmulShape | None:
    sizes, columns = known_shape(left), known_shape(right)
    if len(sizes) < 2 or not columns:
        return None
    rows = (
        max(stride or 0 for stride in tensor.strides[-2:]) * (item_bytes(tensor.dtype) or 1)
        for tensor in (left, right, *results)
        if tensor.strides and 1 not in known_shape(tensor)[-2:]
    )
    alignment = math.gcd(ALIGNED_BYTES, *rows)
    shared = total_bytes(
        each for each in (left, right) if len(known_shape(each)) > 2 and each.strides and not each.strides[0]
    )
    sides = sizes[-2], columns[-1], sizes[-1] * (2 if left.dtype == "float4_e2m1fn_x2" else 1)
    return MatmulShape(*sides, left.dtype, math.prod(sizes[:-2]), alignment, shared_bytes=shared)


def _product(name: str, left: Any, right: Any, result: Tensor) -> MatmulShape | None:
    *rows, inner = known_shape(left) or (0,)
    if not inner or not (count := math.prod(rows)) or result.elements is None:
        return None
    shape = MatmulShape(count, result.elements // count, inner, left.dtype)
    if name == "_weight_int4pack_mm" and count > _PACKED_ROWS:
        tiles = -(-count // _PACKED_ROWS)
        return shape._replace(m=_PACKED_ROWS, batch=tiles, shared_bytes=total_bytes(tensors_in(right)))
    return shape


def _flash_attention(call: Call, name: str) -> AttentionShape | None:
    """The lengths of packed sequences are data. They are taken to be equal, which is the least work."""
    dropout_at, causal_at, starts_at = _FLASH_ATTENTIONS[name]
    backward, given = name.endswith("_backward"), dict[int | None, Any](enumerate(call.args))
    queries, keys, starts = (known_shape(given.get(at)) for at in (backward, backward + 1, starts_at))
    if len(queries) == len(keys) == 3 and starts and (count := starts[0] - 1) > 0:
        queries, keys = ((count, -(-shape[0] // count), *shape[1:]) for shape in (queries, keys))
    if len(queries) != 4 or len(keys) != 4:
        return None
    return AttentionShape(
        *(queries[0] * queries[2], queries[1], keys[1], queries[3], call.args[backward].dtype),
        causal=call.kwargs.get("causal", given.get(causal_at)) is True,
        backward=backward,
        dropout=bool(given.get(dropout_at)),
        backend="flash",
    )


def _attention(call: Call, name: str) -> AttentionShape | None:
    backend, dropout_at, causal_at = _ATTENTIONS[name]
    backward = name.endswith("_backward")
    given = dict(enumerate(call.args))
    queries, keys = known_shape(given.get(backward)), known_shape(given.get(backward + 1))
    if len(queries) < 2 or len(keys) < 2:
        return None
    bias_at = {"cudnn": 8 if backward else 3, "efficient": 3 + backward}.get(backend, -1)
    return AttentionShape(
        *(math.prod(queries[:-2]), queries[-2], keys[-2], queries[-1], call.args[backward].dtype),
        causal=call.kwargs.get("is_causal", given.get(causal_at)) is True,
        backward=backward,
        masked=isinstance(given.get(bias_at), Tensor),
        dropout=bool(call.kwargs.get("dropout_p", given.get(dropout_at))),
        backend=backend,
    )


def _convolution(call: Call, backward: bool) -> ConvolutionShape | None:
    given = dict(enumerate(call.args))
    if backward:
        wanted = call.args[-1] if call.args and isinstance(call.args[-1], tuple) else ()
        tensors, flags = call.args[:3], [flag is True for flag in (*wanted, False, False)[:2]]
    else:
        tensors, flags = (*call.writes[:1], *call.args[:2]), [True, False]
    shapes = [shape for shape in map(known_shape, tensors) if len(shape) > 2]
    if len(shapes) < 3:
        return None
    result, source, weight = shapes
    transposed = call.kwargs.get("transposed", given.get(6 + backward)) is True
    wide, narrow = (result, source) if transposed else (source, result)
    groups = max(wide[1] // max(weight[1], 1), 1)
    sides = "input" if backward != transposed else "output", "weight"
    plane = math.prod(narrow[2:])
    return ConvolutionShape(
        2 * sum(flags) * math.prod(narrow) * math.prod(weight[1:]),
        tensors[2].dtype,
        inputs=weight[1],
        outputs=max(weight[0] // groups, 1),
        backward=backward,
        channels_last=any(
            t.strides and t.strides[1] == 1 and len(source) > 3 and known_shape(t)[1] > 1 for t in tensors[:2]
        ),
        pointwise=math.prod(weight[2:]) == 1 and result[2:] == source[2:],
        results=tuple(compress(sides, flags)),
        groups=groups,
        points=narrow[0] * plane,
        taps=math.prod(weight[2:]),
        stride=max(round(math.prod(wide[2:]) / max(plane, 1)), 1),
        has_aligned_planes=plane * (item_bytes(tensors[2].dtype) or 2) % ALIGNED_BYTES == 0,
    )
