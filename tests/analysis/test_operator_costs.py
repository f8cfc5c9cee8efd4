"""Each eager operator and collective is priced as what it is, or not at all."""

import itertools
import math

import pytest

from kernlint.analysis.cards import CARDS
from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.described_card import described_card
from kernlint.model.graph import Call, Tensor, tensors_in
from kernlint.model.source import Location
from tests.generated import analyze_text, empty, module_text, tensor

H100 = CostModel(CARDS["h100"], "highest")
GIB = 1 << 30
_ids = itertools.count()


def operand(*shape, dtype="bfloat16", host=None, strides=None):
    dense = tuple(math.prod(shape[at + 1 :]) for at in range(len(shape)))
    return Tensor(next(_ids), dtype, shape, strides or dense, host=host)


def priced(target, *args, gives=(), cost=H100, ranks=None):
    target = target if "." in target else f"aten.{target}"
    reads, writes = tuple(tensors_in(args)), tuple(tensors_in(gives))
    return cost.call(Call("op", target, args, {}, reads, writes, Location("run", 1), group_size=ranks))


def one_pass_us(size):
    return size / 3.35e6


@pytest.mark.parametrize(
    ("name", "batch"),
    [("addmm_", ()), ("_addmm_activation", ()), ("baddbmm_", (8,)), ("addbmm", (8,)), ("addbmm_", (8,))],
)
def test_a_matmul_under_any_name_costs_its_arithmetic(name, batch):
    left, right, result = (operand(*batch, 4096, 4096) for _ in range(3))
    plain = priced("bmm" if batch else "mm", left, right, gives=result)
    time = priced(name, result, left, right, gives=result)
    assert (time.kind, time.flops) == ("matmul", 2 * math.prod(batch) * 4096**3)
    assert time.us == pytest.approx(plain.us, rel=0.1)


def test_products_whose_second_operand_is_no_plain_matrix():
    matrix, row = operand(4096, 1024), operand(1024)
    assert priced("mv", matrix, row, gives=operand(4096)).flops == 2 * 4096 * 1024
    assert priced("dot", row, row, gives=operand()).flops == 2 * 1024
    assert priced("_euclidean_dist", matrix, matrix, gives=operand(4096, 4096)).flops == 2 * 4096**2 * 1024
    grouped = priced("_grouped_mm", operand(8, 64, 32), operand(32, 1024), gives=operand(64, 1024))
    assert grouped.flops == 2 * 64 * 32 * 1024


@pytest.mark.parametrize(
    "name",
    """_linalg_eigh linalg_qr _linalg_svd linalg_inv_ex linalg_cholesky_ex linalg_solve_triangular
    linalg_matrix_exp _cdist_forward _pdist_forward _trilinear _ctc_loss _sparse_addmm _foreach_mm unique_dim
    slow_conv_dilated2d an_operator_of_a_later_release mylib.add mylib.experts""".split(),
)
def test_work_that_bytes_do_not_tell_has_no_time(name):
    time = priced(name, operand(4096, 4096), gives=operand(4096, 4096))
    assert not time.is_known
    assert time.roofline_us > 0


def test_attention_costs_the_same_arithmetic_in_each_layout():
    first, after, packed = operand(4, 16, 2048, 64), operand(4, 2048, 16, 64), operand(8192, 16, 64)
    starts = operand(5, dtype="int32")
    times = [
        priced("_scaled_dot_product_flash_attention", first, first, first, 0, True, gives=first),
        priced("_flash_attention_forward", after, after, after, None, None, 2048, 2048, 0, True, gives=after),
        priced("_flash_attention_forward", *[packed] * 3, starts, starts, 2048, 2048, 0, True, gives=packed),
        priced("flash_attn._flash_attn_forward", after, after, after, 0, None, True, gives=after),
    ]
    assert {(time.kind, time.flops) for time in times} == {("attention", 2 * 64 * 2048**2 * 64)}


def test_a_recurrent_layer_waits_for_each_position():
    def lstm(length, batch):
        weights = operand(2048, 256), operand(2048, 512), operand(2048), operand(2048)
        arguments = operand(length, batch, 256), weights, 4, None, operand(1, batch, 512)
        return priced("_cudnn_rnn", *arguments, gives=operand(length, batch, 512))

    assert lstm(512, 8).flops == lstm(8, 512).flops == 2 * 4096 * 2048 * (256 + 512)
    assert lstm(512, 8).us > 10 * lstm(8, 512).us


def test_only_the_bytes_that_an_operator_touches_count():
    table, at, rows = operand(1 << 20, 1024), operand(512, dtype="int64"), operand(512, 1024)
    few = 2 * rows.bytes + at.bytes
    assert priced("embedding", table, at, gives=rows).bytes_moved == few
    assert priced("index_copy_", table, 0, at, rows, gives=table).bytes_moved == few
    assert priced("index_copy", table, 0, at, rows, gives=table).bytes_moved == few + 2 * table.bytes
    assert priced("zeros_like", table, gives=table).bytes_moved == table.bytes
    assert priced("copy_", rows, operand(512, 1024), gives=rows).bytes_moved == 2 * rows.bytes
    assert priced("relu_", rows, gives=rows).bytes_moved == 2 * rows.bytes


def test_a_layout_that_allows_no_vectors_costs_more():
    x, turned = operand(8192, 8192), operand(8192, 8192, strides=(1, 8192))
    plain = priced("add", x, operand(8192, 8192), gives=x).us
    assert 1 < plain / one_pass_us(3 * x.bytes) < 1.3
    assert priced("add", x, turned, gives=x).us > 1.5 * plain


def test_a_fused_optimizer_writes_all_but_the_gradients():
    lists = [tuple(operand(4096, 4096, dtype="float32") for _ in range(20)) for _ in range(4)]
    time = priced(
        "_fused_adamw_", *lists, (), tuple(operand(dtype="float32") for _ in range(20)), gives=lists[0]
    )
    assert time.bytes_moved == pytest.approx(7 * 20 * 4 * 4096**2)
    assert 1 < time.us / one_pass_us(time.bytes_moved) < 1.6


def test_many_small_tensors_take_several_launches():
    def scaling(count, elements):
        tensors = tuple(operand(elements) for _ in range(count))
        return priced("_foreach_mul_", tensors, gives=tensors).us

    assert scaling(1100, 64) > 5 * scaling(110, 640)


def test_a_copy_to_or_from_the_host_goes_at_the_speed_of_pcie():
    card, pinned, pageable = (operand(GIB // 2, host=host) for host in (None, "pinned", "pageable"))
    for time in (priced("_to_copy", pinned, gives=card), priced("copy_", pinned, card, gives=pinned)):
        assert (time.us, time.limited_by) == (pytest.approx(43_000, rel=0.05), "transfer")
    assert priced("_to_copy", card, gives=pageable).us > 43_000
    faster = CostModel(described_card("mine", {"like": "h100", "host-gb-per-s": 64}))
    assert priced("_to_copy", pinned, gives=card, cost=faster).us == pytest.approx(21_000, rel=0.05)


WHOLE, SHARD = operand(GIB // 2), operand(GIB // 16)
OVER_NVLINK_US = GIB / (0.8 * 450e3)


@pytest.mark.parametrize(
    ("target", "args", "gives", "ranks", "share"),
    [
        ("c10d.allreduce_", ((WHOLE,),), WHOLE, 8, 2 * 7 / 8),
        ("c10d.allreduce_", ((WHOLE,),), WHOLE, 2, 1),
        ("c10d.allreduce_", ((WHOLE,),), WHOLE, 1, 0),
        ("c10d._allgather_base_", (WHOLE, SHARD), WHOLE, 8, 7 / 8),
        ("c10d.allgather_", ((SHARD,) * 8, (SHARD,)), (), 8, 7 / 8),
        ("c10d._reduce_scatter_base_", (SHARD, WHOLE), SHARD, 8, 7 / 8),
        ("c10d.broadcast_", ((WHOLE,),), WHOLE, 8, 1),
        ("c10d.send", ((WHOLE,),), (), 8, 1),
        ("_c10d_functional.all_gather_into_tensor", (SHARD, 8, "0"), WHOLE, None, 7 / 8),
        ("_c10d_functional.reduce_scatter_tensor", (WHOLE, "sum", 2, "0"), SHARD, None, 1 / 2),
        ("_c10d_functional.all_to_all_single", (WHOLE, (), (), "0"), WHOLE, 4, 3 / 4),
        ("_c10d_functional.wait_tensor", (WHOLE,), WHOLE, None, 0),
    ],
)
def test_a_collective_sends_its_share_over_the_link(target, args, gives, ranks, share):
    time = priced(target, *args, gives=gives, ranks=ranks)
    assert (time.kind, time.us) == ("communication", pytest.approx(share * OVER_NVLINK_US, rel=0.02))


def test_a_group_is_known_by_its_name():
    pair = CostModel(CARDS["h100"], group_sizes={"0": 8, "3": 2})
    time = priced("_c10d_functional.all_reduce", WHOLE, "sum", "3", gives=WHOLE, cost=pair)
    assert time.us == pytest.approx(OVER_NVLINK_US, rel=0.02)


def test_the_slowest_link_of_a_group_sets_its_time():
    def reducing(ranks, like="h100", **figures):
        table = {"like": like} | {key.replace("_", "-"): value for key, value in figures.items()}
        cost = CostModel(described_card("mine", table))
        return priced("c10d.allreduce_", (WHOLE,), gives=WHOLE, ranks=ranks, cost=cost).us

    assert reducing(8, link_gb_per_s=45) == pytest.approx(10 * reducing(8), rel=0.02)
    assert reducing(8, "l40s") > 10 * reducing(8)
    assert reducing(8, network_gb_per_s=1) == reducing(8)
    assert reducing(16, network_gb_per_s=1) > 50 * reducing(8)
    assert reducing(8, node_size=1) > 8 * reducing(8)


def test_a_graphs_copy_to_the_host_is_priced_alike(tmp_path):
    call = f"""
        buf0 = {empty(GIB // 2).replace("cuda", "cpu")}
        buf0.copy_(a, True)
        return (buf0, )
    """
    program = analyze_text(tmp_path, module_text(call, {"a": tensor(GIB // 2)}), gpu="h100").program
    assert program.step.gpu_us == pytest.approx(43_000, rel=0.05)
