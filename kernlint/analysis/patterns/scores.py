"""Attention that stores its query x key scores between two matmuls."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernlint.analysis.patterns.attention import WIDEST_SHARED_HEAD, repeat_factor
from kernlint.analysis.patterns.flow import Flow, Sides, Value, Work
from kernlint.analysis.patterns.points import read_for
from kernlint.analysis.patterns.regions import Region
from kernlint.model.dtypes import HALF_PRECISION, item_bytes
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor

# What keeps a fused kernel from running. The first group is for attention that is written by hand.
Blocker = (
    Literal["nothing", "returned weights", "score function", "no softmax", "unseen"]
    | Literal["float64", "rank", "head width", "strides", "shared heads", "mask", "unknown"]
)
_PADDING = 1.25  # Inductor may pad a matmul's sides, so scores differ in size by up to this factor
_WIDEST_HEAD = 1024
_ROW_ALIGNMENT = 16  # bytes of a head, in the memory-efficient kernel


class Scores(NamedTuple):
    region: Region
    shape: tuple[int, int, int]  # batch and heads, queries, keys
    width: int  # of a head
    dtype: str | None
    blocker: Blocker
    is_backward: bool
    is_biased: bool  # a mask or a bias is read from memory

    def at(self) -> Occurrence:
        return self.region.at()


def stored_scores(flow: Flow) -> Iterator[Scores]:
    seen: set[Work] = set()
    for first, _ in flow.calls:
        sides = first.matmul_sides
        if sides and first not in seen and sides[3] <= _WIDEST_HEAD:
            work, values = _follow(first, sides[0] * sides[1] * sides[2], seen)
            if found := _scores(work, values, sides):
                seen.update(work)
                yield found


def _follow(first: Work, elements: int, seen: set[Work]) -> tuple[list[Work], list[Value]]:
    """From a product, through the generated kernels that keep its size, to the matmuls that read them."""

    def of_that_size(values: list[Value]) -> list[Value]:
        return [value for value in values if elements / _PADDING <= value.elements <= elements * _PADDING]

    work, values = [first], of_that_size(first.outputs)
    for value in values:
        for user in (*value.readers, *value.writers):
            is_plain = user.is_generated and not any(store.is_scatter for store in user.stores)
            if user in work or user in seen or not (is_plain or user.matmul):
                continue
            work.append(user)
            # The gradient also reads what the forward pass saved, or what a matmul has just recomputed.
            is_gradient = user.comes_from("softmax_backward")
            read = [
                v.origin for v in user.inputs if is_gradient and not any(w.kernel for w in v.origin.writers)
            ]
            values += (v for v in of_that_size(user.outputs + read) if is_plain and v not in values)
    # The values' gradient multiplies the saved weights by the operand that the first product had.
    is_gradient = any(each.comes_from("softmax_backward") for each in work)
    for other in first.inputs[0].readers if is_gradient else ():
        if other.matmul and other not in work and (weights := of_that_size(other.inputs)):
            work, values = [*work, other], [*values, *(each for each in weights if each not in values)]
    return work, values


def _scores(work: list[Work], values: list[Value], sides: Sides) -> Scores | None:
    first, kernels = work[0], [each for each in work if each.kernel]
    last = [each for each in work[1:] if each.matmul and any(value in values for value in each.inputs)]
    if not (kernels and last and _is_attention(kernels, last, sides)):
        return None
    (batch, queries, keys, width), flow = sides, first.flow
    fell_back = any(each.comes_from("_safe_softmax") for each in kernels)
    operands = [t for each in (first, *last) for t in each.matmul or () if flow[t] not in values]
    stores = {t: store for t in operands if (store := flow[t].store) and _only_stages(store.work, work)}
    shares_heads = [t for t in operands[1:] if t in stores and repeat_factor(stores[t], t, 0) > 1]
    # Heads that the program itself repeats would still be repeated for a fused kernel.
    copies = [store for t, store in stores.items() if fell_back or t not in shares_heads]
    narrow = (copy.sources[0].dtype for copy in copies if copy.sources[0].dtype in HALF_PRECISION)
    dtype = next(narrow, operands[0].dtype)  # as it was before any upcast
    is_backward = flow.graph.phase == "backward" and len(last) > 1
    inputs = {value.origin for each in kernels for value in each.inputs}.difference(values)
    biases = [value for value in inputs if value.elements >= queries * keys]
    is_biased, cost = bool(biases), flow.cost
    is_causal = not is_biased and any(each.comes_from(op) for each in kernels for op in ("tril", "triu"))
    fused = cost.attention(batch, 1, queries, keys, width, dtype, is_causal, is_backward, is_biased)
    if is_biased:  # it must still be put together, and its gradient is as large as the scores
        fused += cost.pass_over(2 * (values[0].size if is_backward else sum(bias.size for bias in biases)))
    if is_backward and any(map(_is_softmax, kernels)):
        blocker: Blocker = "unseen"
    elif fell_back:
        # A mask may be computed in the kernel, or be broadcast, and then only its addition shows.
        is_masked = is_biased or (not is_causal and any("aten.add" in each.source_ops for each in kernels))
        blocker = _why_it_fell_back(values, operands[0], dtype, is_masked, bool(shares_heads))
    else:
        blocker = _what_blocks(kernels, (queries, keys))
    work = [*work, *dict.fromkeys(store.work for store in copies)]
    gone = [value for value in (*values, *(store.value for store in copies)) if not value.is_result]
    region = Region(work, gone, max(sum(each.us for each in work) - fused, 0))
    return Scores(region, (batch, queries, keys), width, dtype, blocker, is_backward, is_biased)


def _is_attention(kernels: list[Work], last: list[Work], sides: Sides) -> bool:
    batch, queries, keys, width = sides
    if not all(_takes_scores(each, batch, queries, keys) for each in last):
        return False
    if any(each.comes_from(op) for each in kernels for op in ("log_softmax", "nll_loss")):
        return False  # a loss over a vocabulary
    if not any(map(_is_softmax, kernels)):  # then only its shape tells it from an MLP
        return batch > 1 and queries == keys >= 4 * width and width <= WIDEST_SHARED_HEAD
    return batch > 1 or (width <= 2 * WIDEST_SHARED_HEAD and min(queries, keys) >= 4 * width)


def _takes_scores(matmul: Work, batch: int, queries: int, keys: int) -> bool:
    """Whether it takes them whole, and turns one of their sides into a head's width."""
    count, rows, columns, inner = matmul.matmul_sides or (0, 0, 0, 0)
    is_whole = any(1 / _PADDING <= side * inner / (queries * keys) <= _PADDING for side in (rows, columns))
    return count == batch and is_whole and min(rows, columns) <= _WIDEST_HEAD


def _is_softmax(work: Work) -> bool:
    """A kernel also lists the ops of what it inlines, such as a router's softmax, so it must reduce too."""
    reduces = work.kernel is not None and bool(work.kernel.reductions)
    return reduces and (work.comes_from("softmax") or "aten.exp" in work.source_ops)


def _only_stages(kernel: Work, region: list[Work]) -> bool:
    """Whether it only casts, scales, transposes or repeats operands for the region's matmuls."""
    return bool(kernel.kernel and kernel.kernel.kind == "pointwise") and all(
        len(store.sources) == 1 and all(w in region or not w.call for w in store.value.readers)
        for store in kernel.stores
    )


def _what_blocks(kernels: list[Work], sides: tuple[int, int]) -> Blocker:
    if not any(map(_is_softmax, kernels)):
        return "no softmax"
    results = (value for work in kernels for value in work.outputs if value.is_result)
    if any((value.buffer.shape or ())[-2:] == sides for value in results):
        return "returned weights"
    return "score function" if any(work.comes_from("tanh") for work in kernels) else "nothing"


def _why_it_fell_back(
    values: list[Value], query: Tensor, dtype: str | None, is_masked: bool, shares_heads: bool
) -> Blocker:
    """The checks of ATen's `sdp_utils.cpp`, as far as a dump shows what they look at."""
    width = (query.shape or (0,))[-1] or 0
    could_flash = dtype in HALF_PRECISION and width <= WIDEST_SHARED_HEAD and not is_masked
    softmax_results = [value for value in values if any(work.kernel for work in value.writers)]
    checks: dict[Blocker, object] = {
        "float64": dtype == "float64",
        "rank": all(len(value.buffer.shape or ()) != 4 for value in softmax_results),
        "head width": width * (item_bytes(dtype) or 0) % _ROW_ALIGNMENT and not could_flash,  # flash pads
        "strides": _source_stride(values[0].flow[query], query) not in (None, 1),
        "shared heads": shares_heads and not could_flash,
        "mask": is_masked,
    }
    return next((blocker for blocker, fails in checks.items() if fails), "unknown")


def _source_stride(value: Value, query: Tensor) -> int | None:
    """Along the head, in the tensor that the queries were scaled from."""
    store = value.store
    if store is None or not query.strides or len(store.expression.loads) != 1:
        return None
    here, there = (read_for(store, store.expression.loads[0], at) for at in (0, query.strides[-1] or 0))
    return None if here is None or there is None else there - here
