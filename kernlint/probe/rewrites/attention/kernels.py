"""Flash attention that visits only the tiles that a block mask leaves, with a bias and dropout.

The backward pass is two kernels, one for queries and one for keys and values, so it needs no atomics.
"""

import triton
import triton.language as tl

from ..arithmetic import LOG2_E
from .tiles import (
    at_head,
    by_query,
    in_tiles,
    load_rows,
    nth_tile,
    read_span,
    scores,
    store_rows,
    unpack,
    weights,
)

_LENGTHS = ["heads", "queries", "keys"]  # so that a batch of other lengths compiles nothing


@triton.jit
def _place(heads: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """This program's batch, head and block. Programs that run together share a head's rows in L2."""
    blocks = tl.cdiv(length, BLOCK)
    matrix = tl.program_id(0) // blocks
    return matrix // heads, matrix % heads, tl.program_id(0) % blocks


@triton.jit(do_not_specialize=_LENGTHS)
def attention_forward(
    q: tl.tensor, q_strides: tl.tuple, k: tl.tensor, k_strides: tl.tuple, v: tl.tensor, v_strides: tl.tuple,
    bias: tl.tensor, bias_strides: tl.tuple, mask: tl.tensor, mask_strides: tl.tuple, spans: tl.tensor,
    spans_strides: tl.tuple, kept: tl.tensor, kept_strides: tl.tuple, out: tl.tensor, out_strides: tl.tuple,
    statistics: tl.tensor, heads: tl.tensor, queries: tl.tensor, keys: tl.tensor, width: tl.tensor,
    scale: tl.tensor, fill: tl.tensor, cap: tl.tensor, boost: tl.tensor, split_stride: tl.tensor,
    SPLITS: tl.constexpr, EMPTY_IS_NAN: tl.constexpr, GROUP: tl.constexpr, QK: tl.constexpr,
    QK_BLOCK: tl.constexpr, V: tl.constexpr, V_BLOCK: tl.constexpr, WIDE: tl.constexpr, FILLS: tl.constexpr,
    ONE_ROW: tl.constexpr, PRECISION: tl.constexpr, EXACT: tl.constexpr, SHORT: tl.constexpr, M: tl.constexpr,
    N: tl.constexpr,
) -> None:  # fmt: skip
    batch, head, block = _place(heads, queries, M)
    row = (tl.cdiv(queries, M) - 1 - block) * M  # under a causal mask, the longest first
    split = tl.program_id(1)
    k, v = at_head(k, k_strides, batch, head // GROUP), at_head(v, v_strides, batch, head // GROUP)
    if bias is not None:
        bias = at_head(bias, bias_strides, batch, head)
    if mask is not None:
        mask = at_head(mask, mask_strides, batch, head)
    if spans is not None:
        spans = at_head(spans, spans_strides, batch, head)
    if kept is not None:
        kept = at_head(kept, kept_strides, batch, head)
    begin, full_begin, full_end, end = read_span(spans, mask, 0 if ONE_ROW else row, keys, M)
    begin, full_begin, full, partial = in_tiles(begin, full_begin, full_end, end, keys, split, SPLITS, N)

    query = load_rows(at_head(q, q_strides, batch, head), q_strides, row, queries, M, QK, QK_BLOCK, True)
    top, total = tl.full((M,), -float("inf"), tl.float32), tl.zeros((M,), tl.float32)
    mixed, unit = tl.zeros((M, V_BLOCK), tl.float32), LOG2_E if WIDE else scale * LOG2_E
    for PARTIAL in tl.static_range(SHORT, 2):
        for n in range(1 if SHORT else partial if PARTIAL else full):
            column = row * 0 if SHORT else nth_tile(n, begin, full_begin, full, PARTIAL) * N
            key = load_rows(k, k_strides, column, keys, N, QK, QK_BLOCK, PARTIAL)
            values, _, _ = scores(
                tl.dot(query, tl.trans(key), input_precision=PRECISION),
                row, column, queries, keys, scale, fill, cap, bias, bias_strides, width,
                mask, mask_strides, M, N, PARTIAL, False, WIDE, FILLS, ONE_ROW, EXACT,
            )  # fmt: skip
            higher = tl.maximum(top, tl.max(values, 1))
            shift = tl.where(higher == -float("inf"), 0.0, higher)
            p, decay = weights(values, shift[:, None], 0.0, scale, WIDE), tl.exp2((top - shift) * unit)
            top, total = higher, total * decay + tl.sum(p, 1)
            if kept is not None:
                p = tl.where(unpack(kept, kept_strides, row, column, M, N, False), p, 0.0)
            value = load_rows(v, v_strides, column, keys, N, V, V_BLOCK, PARTIAL)
            mixed = tl.dot(p.to(value.dtype), value, mixed * decay[:, None], input_precision=PRECISION)

    factor = tl.where(
        total == 0, float("nan") if EMPTY_IS_NAN else 0.0, boost / tl.where(total == 0, 1.0, total)
    )
    out = at_head(out, out_strides, batch, head) + split * split_stride
    store_rows(out, out_strides, row, queries, mixed * factor[:, None], M, V, V_BLOCK)
    rows = row + tl.arange(0, M)
    statistics += ((batch.to(tl.int64) * heads + head) * SPLITS + split) * 2 * queries + rows
    tl.store(statistics, top, rows < queries)
    tl.store(statistics + queries, tl.log2(tl.where(total == 0, 1.0, total)), rows < queries)


@triton.jit(do_not_specialize=_LENGTHS)
def attention_backward_queries(
    q: tl.tensor, q_strides: tl.tuple, k: tl.tensor, k_strides: tl.tuple, v: tl.tensor, v_strides: tl.tuple,
    bias: tl.tensor, bias_strides: tl.tuple, mask: tl.tensor, mask_strides: tl.tuple, spans: tl.tensor,
    spans_strides: tl.tuple, kept: tl.tensor, kept_strides: tl.tuple, out: tl.tensor, out_strides: tl.tuple,
    statistics: tl.tensor, heads: tl.tensor, queries: tl.tensor, keys: tl.tensor, width: tl.tensor,
    scale: tl.tensor, fill: tl.tensor, cap: tl.tensor, boost: tl.tensor, d_out: tl.tensor,
    d_out_strides: tl.tuple, by_row: tl.tensor, by_row_strides: tl.tuple, d_q: tl.tensor,
    d_q_strides: tl.tuple, d_bias: tl.tensor, d_bias_strides: tl.tuple, d_k: tl.tensor, d_k_strides: tl.tuple,
    d_v: tl.tensor, d_v_strides: tl.tuple, GROUP: tl.constexpr, QK: tl.constexpr, QK_BLOCK: tl.constexpr,
    V: tl.constexpr, V_BLOCK: tl.constexpr, WIDE: tl.constexpr, FILLS: tl.constexpr, ONE_ROW: tl.constexpr,
    PRECISION: tl.constexpr, EXACT: tl.constexpr, SHORT: tl.constexpr, M: tl.constexpr, N: tl.constexpr,
) -> None:  # fmt: skip
    """It fills `by_row` for the other kernel, or does that one's work if one tile holds all (`SHORT`)."""
    batch, head, block = _place(heads, queries, M)
    row = (tl.cdiv(queries, M) - 1 - block) * M
    k, v = at_head(k, k_strides, batch, head // GROUP), at_head(v, v_strides, batch, head // GROUP)
    if bias is not None:
        bias = at_head(bias, bias_strides, batch, head)
    if mask is not None:
        mask = at_head(mask, mask_strides, batch, head)
    if spans is not None:
        spans = at_head(spans, spans_strides, batch, head)
    if kept is not None:
        kept = at_head(kept, kept_strides, batch, head)
    begin, full_begin, full_end, end = read_span(spans, mask, 0 if ONE_ROW else row, keys, M)
    begin, full_begin, full, partial = in_tiles(begin, full_begin, full_end, end, keys, 0, 1, N)

    query = load_rows(at_head(q, q_strides, batch, head), q_strides, row, queries, M, QK, QK_BLOCK, True)
    d_out, out = at_head(d_out, d_out_strides, batch, head), at_head(out, out_strides, batch, head)
    gradient = load_rows(d_out, d_out_strides, row, queries, M, V, V_BLOCK, True)
    result = load_rows(out, out_strides, row, queries, M, V, V_BLOCK, True)
    rows = row + tl.arange(0, M)
    statistics += (batch.to(tl.int64) * heads + head) * 2 * queries + rows
    top = tl.load(statistics, rows < queries, -float("inf"))
    log_total = tl.load(statistics + queries, rows < queries, 0.0)
    is_empty = top == -float("inf")
    mean = tl.where(is_empty, 0.0, tl.sum(gradient.to(tl.float32) * result.to(tl.float32), 1))
    top = tl.where(is_empty, float("inf"), top)  # so that all its weights are 0
    if not WIDE:  # one load fewer for each tile of the other kernel
        top, log_total = 0.0 * log_total, top * (scale * LOG2_E) + log_total
    if SHORT:
        d_k, d_v = at_head(d_k, d_k_strides, batch, head), at_head(d_v, d_v_strides, batch, head)
    else:
        by_row = at_head(by_row, by_row_strides, batch, head) + rows
        tl.store(by_row, mean)
        tl.store(by_row + by_row_strides[2], log_total)
        tl.store(by_row + 2 * by_row_strides[2], top)

    summed = tl.zeros((M, QK_BLOCK), tl.float32)
    for PARTIAL in tl.static_range(SHORT, 2):
        for n in range(1 if SHORT else partial if PARTIAL else full):
            column = row * 0 if SHORT else nth_tile(n, begin, full_begin, full, PARTIAL) * N
            key = load_rows(k, k_strides, column, keys, N, QK, QK_BLOCK, PARTIAL)
            value = load_rows(v, v_strides, column, keys, N, V, V_BLOCK, PARTIAL)
            values, visible, slopes = scores(
                tl.dot(query, tl.trans(key), input_precision=PRECISION),
                row, column, queries, keys, scale, fill, cap, bias, bias_strides, width,
                mask, mask_strides, M, N, PARTIAL, False, WIDE, FILLS, ONE_ROW, EXACT,
            )  # fmt: skip
            p = weights(values, top[:, None], log_total[:, None], scale, WIDE)
            d_p = tl.dot(gradient, tl.trans(value), input_precision=PRECISION)
            mixing = p
            if kept is not None:
                is_kept = unpack(kept, kept_strides, row, column, M, N, False)
                mixing, d_p = tl.where(is_kept, p, 0.0), tl.where(is_kept, d_p * boost, 0.0)
            d_scores = p * (d_p - mean[:, None])
            if FILLS and PARTIAL:
                d_scores = tl.where(visible, d_scores, 0.0)
            if d_bias is not None:
                columns = column + tl.arange(0, N)
                start = at_head(d_bias, d_bias_strides, batch, head) + rows.to(tl.int64) * d_bias_strides[2]
                inside = (rows < queries)[:, None] & (columns < width)[None, :]
                tl.store(start[:, None] + columns[None, :], d_scores, inside)
            if cap is not None:
                d_scores *= slopes
            summed = tl.dot(d_scores.to(key.dtype), key, summed, input_precision=PRECISION)
            if SHORT:
                d_key = tl.dot(tl.trans(d_scores.to(key.dtype)), query, input_precision=PRECISION) * scale
                d_value = tl.dot(tl.trans(mixing.to(key.dtype)), gradient, input_precision=PRECISION) * boost
                store_rows(d_k, d_k_strides, column, keys, d_key, N, QK, QK_BLOCK)
                store_rows(d_v, d_v_strides, column, keys, d_value, N, V, V_BLOCK)
    d_q = at_head(d_q, d_q_strides, batch, head)
    store_rows(d_q, d_q_strides, row, queries, summed * scale, M, QK, QK_BLOCK)


@triton.jit(do_not_specialize=[*_LENGTHS, "row_spans"])
def attention_backward_keys(
    q: tl.tensor, q_strides: tl.tuple, k: tl.tensor, k_strides: tl.tuple, v: tl.tensor, v_strides: tl.tuple,
    bias: tl.tensor, bias_strides: tl.tuple, mask: tl.tensor, mask_strides: tl.tuple, spans: tl.tensor,
    spans_strides: tl.tuple, kept: tl.tensor, kept_strides: tl.tuple, out: tl.tensor, out_strides: tl.tuple,
    statistics: tl.tensor, heads: tl.tensor, queries: tl.tensor, keys: tl.tensor, width: tl.tensor,
    scale: tl.tensor, fill: tl.tensor, cap: tl.tensor, boost: tl.tensor, d_out: tl.tensor,
    d_out_strides: tl.tuple, by_row: tl.tensor, by_row_strides: tl.tuple, d_k: tl.tensor,
    d_k_strides: tl.tuple, d_v: tl.tensor, d_v_strides: tl.tuple, row_spans: tl.tensor, GROUP: tl.constexpr,
    QK: tl.constexpr, QK_BLOCK: tl.constexpr, V: tl.constexpr, V_BLOCK: tl.constexpr, WIDE: tl.constexpr,
    FILLS: tl.constexpr, ONE_ROW: tl.constexpr, PRECISION: tl.constexpr, EXACT: tl.constexpr,
    SHORT: tl.constexpr, M: tl.constexpr, N: tl.constexpr,
) -> None:  # fmt: skip
    """It works on transposed tiles, and gives a gradient for each head of the queries."""
    batch, head, block = _place(heads, keys, N)
    column = block * N
    q, d_out = at_head(q, q_strides, batch, head), at_head(d_out, d_out_strides, batch, head)
    by_row = at_head(by_row, by_row_strides, batch, head)
    if bias is not None:
        bias = at_head(bias, bias_strides, batch, head)
    if mask is not None:
        mask = at_head(mask, mask_strides, batch, head)
    if spans is not None:
        spans = at_head(spans, spans_strides, batch, head) + row_spans * 4
    if kept is not None:
        kept = at_head(kept, kept_strides, batch, head)
    begin, full_begin, full_end, end = read_span(spans, mask, column, queries, N)
    if ONE_ROW:
        full_end, end = tl.where(full_end > 0, queries, 0), tl.where(end > 0, queries, 0)
    begin, full_begin, full, partial = in_tiles(begin, full_begin, full_end, end, queries, 0, 1, M)

    k, v = at_head(k, k_strides, batch, head // GROUP), at_head(v, v_strides, batch, head // GROUP)
    key = load_rows(k, k_strides, column, keys, N, QK, QK_BLOCK, True)
    value = load_rows(v, v_strides, column, keys, N, V, V_BLOCK, True)
    d_key, d_value = tl.zeros((N, QK_BLOCK), tl.float32), tl.zeros((N, V_BLOCK), tl.float32)
    for PARTIAL in tl.static_range(2):
        for n in range(partial if PARTIAL else full):
            row = nth_tile(n, begin, full_begin, full, PARTIAL) * M
            query = load_rows(q, q_strides, row, queries, M, QK, QK_BLOCK, PARTIAL)
            gradient = load_rows(d_out, d_out_strides, row, queries, M, V, V_BLOCK, PARTIAL)
            rows = by_row + row + tl.arange(0, M)
            mean, log_total = by_query(tl.load(rows), True), by_query(tl.load(rows + by_row_strides[2]), True)
            top = by_query(tl.load(rows + 2 * by_row_strides[2]), True) if WIDE else 0.0
            values, visible, slopes = scores(
                tl.dot(key, tl.trans(query), input_precision=PRECISION),
                row, column, queries, keys, scale, fill, cap, bias, bias_strides, width,
                mask, mask_strides, M, N, PARTIAL, True, WIDE, FILLS, ONE_ROW, EXACT,
            )  # fmt: skip
            p = weights(values, top, log_total, scale, WIDE)
            d_p = tl.dot(value, tl.trans(gradient), input_precision=PRECISION)
            mixing = p
            if kept is not None:
                is_kept = unpack(kept, kept_strides, row, column, M, N, True)
                mixing, d_p = tl.where(is_kept, p, 0.0), tl.where(is_kept, d_p * boost, 0.0)
            d_value = tl.dot(mixing.to(gradient.dtype), gradient, d_value, input_precision=PRECISION)
            d_scores = p * (d_p - mean)
            if FILLS and PARTIAL:
                d_scores = tl.where(visible, d_scores, 0.0)
            if cap is not None:
                d_scores *= slopes
            d_key = tl.dot(d_scores.to(query.dtype), query, d_key, input_precision=PRECISION)
    d_k, d_v = at_head(d_k, d_k_strides, batch, head), at_head(d_v, d_v_strides, batch, head)
    store_rows(d_k, d_k_strides, column, keys, d_key * scale, N, QK, QK_BLOCK)
    store_rows(d_v, d_v_strides, column, keys, d_value * boost, N, V, V_BLOCK)


@triton.jit(do_not_specialize=[*_LENGTHS, "threshold"])
def dropout_bits(
    kept: tl.tensor, kept_strides: tl.tuple, seed: tl.tensor, spans: tl.tensor, spans_strides: tl.tuple,
    heads: tl.tensor, queries: tl.tensor, keys: tl.tensor, threshold: tl.tensor, ONE_ROW: tl.constexpr,
) -> None:  # fmt: skip
    """Each score has 16 random bits, and is kept if they reach the threshold."""
    batch, head, block = _place(heads, queries, 128)
    if spans is not None:
        spans = at_head(spans, spans_strides, batch, head)
    begin, _, _, end = read_span(spans, None, 0 if ONE_ROW else block * 128, keys, 128)
    first = batch.to(tl.int64) * kept_strides[0] + head.to(tl.int64) * kept_strides[1] + block * 128
    key = tl.load(seed)
    for word in range(begin // 32, tl.cdiv(end, 32)):
        offsets = first + tl.cast(word, tl.int64) * kept_strides[2] + tl.arange(0, 128)
        packed = tl.zeros((128,), tl.int32)
        for draw in tl.static_range(4):
            numbers = tl.randint4x(key, offsets * 4 + draw)
            for half in tl.static_range(8):
                number = (numbers[half // 2].to(tl.int32, bitcast=True) >> (half % 2 * 16)) & 0xFFFF
                packed |= (number >= threshold).to(tl.int32) << (draw * 8 + half)
        tl.store(kept + offsets, packed)
