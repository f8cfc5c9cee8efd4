"""What one of ATen's own kernels has to do for a call. These are counts: nothing here is fitted."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernlint.analysis.operator_families import family_of, plain_name
from kernlint.model.dtypes import is_float, item_bytes
from kernlint.model.graph import Call, Tensor, tensors_in, total_bytes

# As ATen's MultiTensorApply.cuh has them: a block's elements, and a launch's blocks and tensors by its lists.
_CHUNK, _MOST_BLOCKS, _MOST_TENSORS = 65536, 320, (110, 64, 48, 36, 30)
_SORTED_IN_A_BLOCK = 4096
_SOFTMAX_IN_A_WARP, _UNSORTED_INDICES = 2048, 3072
_BURST_BYTES = 64
_MAKES_CONTIGUOUS = ("softmax", "softmax backward", "norm", "norm backward", "group norm", "scan")
_FILLS_AND_COPIES = ("slice_backward", "select_backward", "diagonal_backward", "constant_pad_nd")
_READS_NOTHING = ("fill", "random")


class OperatorWork(NamedTuple):
    family: str  # a key of `CostConstants.operators`
    bytes: int  # that it must move
    elements: float  # that it works on
    serial: float = 0  # those of them that one block goes through
    launches: int = 1  # times the usual of its family
    rows: float = 0  # each of which takes a block or a warp, however short it is


def operator_work(call: Call) -> tuple[OperatorWork, ...]:
    """Its kernels in turn. Empty for an operator of no known family, and where a size is unknown."""
    family, tensors = family_of(call), (*call.reads, *call.writes)
    if family is None or any(tensor.bytes is None for tensor in tensors):
        return ()
    if family in ("foreach", "foreach reduction", "fused optimizer"):
        return tuple(filter(None, [_over_lists(call, family)]))
    reads = _read(call, family)
    work = _pass(family, *reads, *call.writes)
    if not reads or not call.writes:
        return (work,)
    return (*_before(call, family, reads), _refined(call, work, reads))


def bias_work(call: Call) -> tuple[OperatorWork, ...]:
    """ATen adds a convolution's bias after cuDNN has run, and sums its gradient apart."""
    name, last = plain_name(call), call.args[-1] if call.args else None
    if name == "convolution" and isinstance(_argument(call, 2, "bias"), Tensor) and call.writes:
        return (_pass("strided", call.writes[0], call.writes[0]),)
    if name == "convolution_backward" and isinstance(last, tuple) and last[2:] == (True,) and call.reads:
        return (_pass("reduction", call.reads[0]),)
    return ()


def _pass(family: str, *tensors: Tensor) -> OperatorWork:
    return OperatorWork(family, total_bytes(tensors), max((t.elements or 0 for t in tensors), default=0))


def _before(call: Call, family: str, reads: Sequence[Tensor]) -> Iterator[OperatorWork]:
    """What ATen does with other operators before it starts the one kernel that has the call's name."""
    name, first, result = plain_name(call), reads[0], call.writes[0]
    if family in _MAKES_CONTIGUOUS:
        for tensor in reads:
            if _layout(tensor) != sorted(_layout(tensor), reverse=True) or not _is_dense(tensor):
                yield _pass("strided" if _inner_dimension(tensor) == 0 else "transposition", tensor, tensor)
    if name in _FILLS_AND_COPIES:
        yield _pass("fill", result)
    elif call.target.endswith("masked_fill"):
        yield _pass("pointwise", first, result)
    elif name == "_softmax_backward_data":  # multiplies the gradient by the result
        yield _pass("pointwise", *reads, result)
    elif name == "logsumexp":  # takes the maximum, subtracts it, and exponentiates
        yield from (
            _pass("reduction", first),
            _pass("strided", first, first),
            _pass("pointwise", first, first),
        )
    elif name == "roll" and isinstance(shifts := _argument(call, 1, "shifts"), tuple):
        yield from [_pass(family, first, result)] * (len(shifts) - 1)
    elif name in ("sum", "prod") and first.dtype != result.dtype and not is_float(first.dtype):
        yield _pass("conversion", first, replace(first, dtype=result.dtype))
    elif family == "gather" and reads[-1].dtype == "bool" and len(reads) > 1:
        yield _pass("compaction", reads[-1], replace(result, dtype="int64"))


def _refined(call: Call, work: OperatorWork, reads: Sequence[Tensor]) -> OperatorWork:
    family, result = work.family, call.writes[0]
    if family in ("pointwise", "function", "copy"):
        return work._replace(family=_elementwise(family, reads, result))
    if plain_name(call) in _FILLS_AND_COPIES:
        return _pass("pointwise" if reads[0].shape == result.shape else "strided", reads[0], reads[0])
    if family == "concatenation":
        is_plain = all(_is_dense(t) and _inner_dimension(t) == _inner_dimension(reads[0]) for t in reads)
        is_ordered = all(_layout(t) == sorted(_layout(t), reverse=True) for t in reads)
        return work if is_plain and is_ordered else work._replace(family="rearrangement")
    if family == "group norm":  # a block takes the moments of a whole group
        groups = math.prod(size for size in call.args[3:7:3] if isinstance(size, int))
        return work._replace(serial=work.elements / max(groups, 1))
    if family in ("norm", "norm backward"):  # these take or give one statistic a row
        statistics = call.writes[1:2] if family == "norm" else reads[2:3]
        return work._replace(rows=sum(tensor.elements or 0 for tensor in statistics))
    return _BY_FAMILY.get(family, _along_a_dimension)(call, work)


def _argument(call: Call, at: int, name: str, default: Any = None) -> Any:
    return call.args[at] if at < len(call.args) else call.kwargs.get(name, default)


def _read(call: Call, family: str) -> tuple[Tensor, ...]:
    """Some take a tensor only to overwrite it, or for its shape."""
    name, first = plain_name(call), call.args[0] if call.args else None
    if (family in _READS_NOTHING and "dropout" not in name) or name == "copy":
        return tuple(tensor for tensor in call.reads if tensor != first and family == "copy")
    if family == "pooling backward":
        return tuple(tensor for tensor in call.reads if tensor != _argument(call, 1, "self"))
    return tuple(dict.fromkeys(call.reads))


def _inner_dimension(tensor: Tensor) -> int | None:
    """Counted from the last, along which neighbours in memory lie."""
    steps = zip(reversed(tensor.shape or ()), reversed(tensor.strides or ()), strict=False)
    return next((at for at, (size, stride) in enumerate(steps) if size != 1 and stride == 1), None)


def _layout(tensor: Tensor) -> list[tuple[int, int]]:
    steps = zip(tensor.shape or (), tensor.strides or (), strict=False)
    return [(stride or 0, size or 0) for size, stride in steps if size != 1]


def _is_dense(tensor: Tensor) -> bool:
    return 1 + sum(stride * (size - 1) for stride, size in _layout(tensor)) == tensor.elements


def _elementwise(family: str, reads: Sequence[Tensor], result: Tensor) -> str:
    """TensorIterator moves whole vectors only where all tensors lie alike. Else it computes each offset."""
    large = [tensor for tensor in reads if not tensor.host and (tensor.shape or ())]
    inner = {_inner_dimension(t) for t in (*large, result) if t.elements == result.elements} - {None}
    if len(inner) > 1:
        return "transposition"
    if not _is_dense(result) or any(_layout(tensor) != _layout(result) for tensor in large):
        return "strided"
    types = {tensor.dtype for tensor in (*large, result)} - {"bool"}
    is_narrowed = family == "copy" and result.dtype in ("bfloat16", "float16") and "float32" in types
    return "conversion" if len(types) > 1 and not is_narrowed else family.replace("copy", "pointwise")


def _gather(call: Call, work: OperatorWork) -> OperatorWork:
    """It reads only what it picks: whole rows, or single elements that each cost a burst."""
    table, *indices = call.reads
    picks, result = max((index.elements or 0 for index in indices), default=0), call.writes[0]
    if work.family == "bag":
        picked = picks * ((table.shape or (1,))[-1] or 1)
    else:
        picked = max(result.elements or 0, picks if plain_name(call).startswith("nll") else 0)
    width = item_bytes(table.dtype) or 1
    read = min(max(picked * width, picks * _BURST_BYTES), table.bytes or 0)
    size = read + total_bytes((*indices, *call.writes))
    return work._replace(bytes=size, elements=picked, rows=picks * (picks < picked))


def _reduction(call: Call, work: OperatorWork) -> OperatorWork:
    """Along neighbours in memory, a warp or a block takes a row. Across them, a thread takes a column."""
    source, rows = call.reads[0], call.writes[0].elements or 1
    rank, inner = len(source.shape or ()), _inner_dimension(source)
    given = _argument(call, 1 + ("norm" in call.target), "dim")
    dimensions = [at for at in (given if isinstance(given, tuple) else (given,)) if type(at) is int]
    if dimensions and inner is not None and all(at % rank != rank - 1 - inner for at in dimensions):
        return work._replace(family="outer reduction", serial=work.elements / rows)
    return work._replace(rows=rows)


def _batch_norm(call: Call, work: OperatorWork) -> OperatorWork:
    """ATen's own kernels for planes give each channel to one block. Inference only scales and shifts."""
    source = call.reads[0]
    if work.family == "batch norm" and (re.search("_no_|elemt", call.target) or call.args[5:6] == (False,)):
        return work._replace(family="strided")
    channels = (source.shape or ())[1:2]
    if not channels or "cudnn" in call.target or (source.strides or ())[1:2] == (1,):
        return work._replace(family="spread batch norm")
    return work._replace(serial=work.elements / (channels[0] or 1))


def _embedding_backward(call: Call, work: OperatorWork) -> OperatorWork:
    """It sorts its indices, unless they are few."""
    indices = (tensor.elements or 0 for tensor in call.reads if not is_float(tensor.dtype))
    work = work._replace(elements=call.reads[0].elements or 0, rows=max(indices, default=0))
    return work._replace(family="gather") if work.rows <= _UNSORTED_INDICES else work


def _scatter(call: Call, work: OperatorWork) -> OperatorWork:
    """In place it touches only what it updates. Otherwise it first copies the rest."""
    target, *given = call.reads
    name = plain_name(call)
    if not given or name in ("histc", "bincount"):
        return work._replace(elements=target.elements or 0)
    updates = max(tensor.elements or 0 for tensor in given)
    copied = 0 if call.target.endswith("_") else 2 * (target.bytes or 0)
    size = copied + total_bytes(given) + min(updates * (item_bytes(target.dtype) or 1), target.bytes or 0)
    is_sorted = "index_put" in name and _argument(call, 3, "accumulate") is True
    if is_sorted:
        return OperatorWork("sorted scatter", size, updates, rows=given[0].elements or 0)
    return OperatorWork("scatter", size, updates)


def _pooling(call: Call, work: OperatorWork) -> OperatorWork:
    """Windows that overlap go through each element several times."""
    window = () if "adaptive" in call.target else _argument(call, 1, "kernel_size", ())
    if not isinstance(window, tuple) or not window or not all(isinstance(size, int) for size in window):
        return work
    dimensions = 3 if "3d" in call.target else 2
    taps = math.prod(window) ** (dimensions if len(window) == 1 else 1)
    return work._replace(elements=max(work.elements, taps * (call.writes[0].elements or 0)))


_BY_FAMILY = {
    **dict.fromkeys(("gather", "bag"), _gather),
    **dict.fromkeys(("batch norm", "batch norm backward"), _batch_norm),
    "reduction": _reduction,
    "scatter": _scatter,
    "embedding backward": _embedding_backward,
    "pooling": _pooling,
}
# Where each family takes its dimension.
_DIMENSION_AT = {"softmax": 1, "softmax backward": 2, "scan": 1, "sort": 1, "selection": 1}


def _along_a_dimension(call: Call, work: OperatorWork) -> OperatorWork:
    """A block takes a row. Along any dimension but the last, a thread takes a column."""
    shape, name = call.reads[0].shape or (), plain_name(call)
    if work.family not in _DIMENSION_AT or not shape:
        return work
    at = 2 if name in ("topk", "kthvalue", "_cummax_helper", "_cummin_helper") else _DIMENSION_AT[work.family]
    dimension = -1 if name == "multinomial" else _argument(call, at + ("helper" in name), "dim", -1)
    dimension = dimension % len(shape) if type(dimension) is int else len(shape) - 1
    length = shape[dimension] or 1
    rows = work.elements / length
    if work.family == "sort":
        if length <= _SORTED_IN_A_BLOCK and "sort" in name:
            return work._replace(family="short sort", rows=rows)
        return work._replace(elements=work.elements * (item_bytes(call.reads[0].dtype) or 4))  # by digits
    if rows == 1 or work.family == "selection":  # many blocks share a long row
        return work._replace(rows=rows)
    if math.prod(size or 1 for size in shape[dimension + 1 :]) == 1:
        is_short = work.family == "softmax" and length <= _SOFTMAX_IN_A_WARP
        return work._replace(family="short softmax" if is_short else work.family, serial=length, rows=rows)
    return work._replace(family=f"outer {work.family.split()[0]}", serial=length)


def _over_lists(call: Call, family: str) -> OperatorWork | None:
    """A launch takes so many tensors, or so many chunks of them."""
    lists = [found for value in call.args if isinstance(value, tuple) if (found := [*tensors_in(value)])]
    if not lists:
        return None
    sizes = [tensor.elements or 0 for tensor in lists[0]]
    read, written = total_bytes(tensors_in(call.args)), total_bytes(call.writes)
    if family == "fused optimizer" and len(lists) > 1:
        written = read - total_bytes(lists[1])  # all but the gradients
    elif plain_name(call) in ("_foreach_copy", "_foreach_zero"):
        read -= total_bytes(lists[0])
    elif call.target.startswith("aten._amp_"):
        written = read
    depth = len(lists) + (not call.target.endswith("_")) - (family == "fused optimizer")
    chunks = sum(-(-size // _CHUNK) for size in sizes)
    launches = max(-(-len(sizes) // _MOST_TENSORS[min(max(depth, 1), 5) - 1]), -(-chunks // _MOST_BLOCKS))
    return OperatorWork(family, read + written, sum(sizes), launches * min(max(sizes), _CHUNK), launches)
