import pytest

from kernlint.model.expr import render
from tests.generated import copy, kernel_text, module_text, parse, pointwise, tensor
from tests.support import analyzed, dump_text, measured_dumps, truth


def only_kernel(text):
    graph = parse(text)
    (kernel,) = graph.kernels
    return kernel


@pytest.mark.parametrize("name", measured_dumps())
def test_every_measured_dump_is_read_whole(name):
    report = analyzed(name)
    assert report.skipped == ()
    found = {kernel.name for graph in report.graphs for kernel in graph.kernels}
    assert {kernel["name"] for kernel in truth(name)["kernels"]} <= found


@pytest.mark.parametrize(
    "name", ["tall_rmsnorm_8192", "torch_2.13/tall_rmsnorm_8192", "torch_2.16/tall_rmsnorm_8192"]
)
def test_a_mix_order_kernel(name):
    kernel = analyzed(name).graphs[1].kernels[0]
    assert (kernel.kind, kernel.load_count, kernel.rsplit_loop_loads) == ("mix_order", 4, 4)
    assert kernel.size_hints == {"x": 262144, "r0_": 8192}
    assert kernel.constants["R0_BLOCK"] == 8192
    assert (kernel.device.cc, kernel.device.multi_processor_count) == (90, 132)
    assert [accumulator.name for accumulator in kernel.accumulators] == ["accum0"]
    assert "aten._fused_rms_norm_backward" in kernel.source_ops
    assert [(render(load.index), load.shape, load.dtype) for load in kernel.loads] == [
        ("r0_1 + 8192 * x0", ("XBLOCK", "R0_BLOCK"), "bfloat16"),
        ("x0", ("XBLOCK", 1), "float32"),
        ("r0_1 + 8192 * x0", ("XBLOCK", "R0_BLOCK"), "bfloat16"),
        ("r0_1", (1, "R0_BLOCK"), "bfloat16"),
    ]
    lines = dump_text(name).split("\n")
    assert kernel.name in lines[kernel.location.line - 1]
    assert all("tl.load(" in lines[kernel.location_of(load.line).line - 1] for load in kernel.loads)


def test_loads_know_their_loop_and_only_carried_blocks_are_accumulators():
    kernel = analyzed("tall_rmsnorm_8192").graphs[0].kernels[0]
    assert [(loop.kind, loop.stop, loop.step) for loop in kernel.loops] == [
        ("reduction", 8192, "R0_BLOCK")
    ] * 2
    assert [load.loop for load in kernel.loads] == [0, 1, 1]
    assert [(a.name, a.loop) for a in kernel.accumulators] == [("_tmp4", 0)]
    assert [(r.function, r.axis) for r in kernel.reductions] == [("sum", 1)]


def test_digits_gathers_and_guards():
    body = """
        x1 = xindex // 64 % 8
        x2 = xindex // 512
        tmp0 = tl.load(in_ptr0 + (x2), xmask)
        tmp1 = tl.load(in_ptr1 + (x1 + 8*tmp0), (x1 < 4) & xmask, other=0.0)
        tl.store(out_ptr0 + (x0), tmp1, xmask)
    """
    kernel = only_kernel(pointwise("k", body, 1000, in_ptr0="i64", in_ptr1="fp16", out_ptr0="fp16"))
    plain, gather = kernel.loads
    assert [(v.name, v.divisor, v.extent) for v in gather.variables] == [("x1", 64, 8), ("x2", 512, 2)]
    assert (plain.indirect, plain.guarded, gather.indirect, gather.guarded) == (False, False, True, True)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("half * 2.0", "float16"),
        ("half * half.to(tl.float32)", "float32"),
        ("half / half", "float32"),
        ("whole + 1", "int64"),
        ("whole * 0.5", "float32"),
        ("whole < 3", "bool"),
        ("tl.where(xmask, half, 0.0)", "float16"),
        ("half * tl.full([1], 1.0, tl.float64)", "float64"),
    ],
)
def test_types_combine_as_in_triton(expression, dtype):
    body = f"half = tl.load(a + x0)\nwhole = tl.load(b + x0)\ntl.store(c + x0, {expression})"
    kernel = only_kernel(pointwise("k", body, a="fp16", b="i64", c="fp32"))
    assert kernel.ops[kernel.ops[kernel.stores[0].op].inputs[1]].dtype == dtype


def test_a_constant_condition_keeps_one_arm():
    def has_fp64_product(name):
        return any(
            op.opcode == "mul" and op.dtype == "float64" for op in analyzed(name).graphs[0].kernels[0].ops
        )

    assert has_fp64_product("float_argument")
    assert not has_fp64_product("float_argument.cured")


def test_each_arm_of_a_foreach_kernel_has_its_own_size():
    kernel = analyzed("adamw").graphs[0].kernels[1]
    extents = {kernel.ops[s.op].branch: s.variables[0].extent for s in kernel.stores}
    assert extents == {arm: 1024 * (1024 + 64 * arm) for arm in range(12)}


def test_an_old_kernel_with_positional_metadata():
    text = """
@reduction(
    size_hints=[64, 4096],
    reduction_hint=ReductionHint.INNER,
    meta={'signature': {0: '*fp16', 1: 'i32'}, 'device': 0,
          'configs': [instance_descriptor(divisible_by_16=(0,))]}
)
@triton.jit
def triton_(out_ptr0, xnumel, XBLOCK : tl.constexpr):
    tl.store(out_ptr0 + (0), 1.0, None)
"""
    kernel = only_kernel(text)
    assert (kernel.kind, kernel.size_hints, kernel.device.type) == ("reduction", {"x": 64, "r": 4096}, "cuda")
    assert [(p.kind, p.dtype, p.divisible_by_16) for p in kernel.parameters] == [
        ("pointer", "float16", True),
        ("scalar", "int32", False),
        ("constexpr", None, False),
    ]


@pytest.mark.parametrize("damage", ["tmp0 = = 1", "tmp0 = tl.load((", "match x0:\n    case 1:\n        pass"])
def test_one_unreadable_kernel_costs_nothing_else(damage):
    kernels = [copy("first"), pointwise("broken", damage, out_ptr0="fp32"), copy("last", "fp32")]
    graph = parse(module_text("return ()", {"arg0_1": tensor(4)}, kernels))
    assert [kernel.name for kernel in graph.kernels] == ["first", "last"]
    (skipped,) = graph.skipped
    assert "broken" in skipped.reason
    assert graph.complete


def test_a_function_of_a_later_release_is_skipped_and_not_guessed():
    graph = parse(pointwise("k", "tl.store(out_ptr0 + x0, triton_helpers.novel(x0))", out_ptr0="fp32"))
    assert "triton_helpers.novel" in graph.kernels[0].opaque
    assert "triton_helpers.novel" in graph.skipped[0].reason


def test_the_digest_ignores_names_and_sees_the_body():
    def digest(name, number):
        return only_kernel(
            kernel_text(name, {"out_ptr0": "*fp32"}, f"tl.store(out_ptr0 + 0, {number})")
        ).digest

    assert (
        digest("triton_poi_fused_a_0", 1)
        == digest("triton_poi_fused_b_7", 1)
        != digest("triton_poi_fused_a_0", 2)
    )


def test_arithmetic_in_a_dump_cannot_run_away():
    body = "a = x0\n" + "a = a + a\n" * 200 + "tl.store(out_ptr0 + a, 9 ** 9 ** 9 ** 9)"
    assert len(render(only_kernel(pointwise("k", body, out_ptr0="fp32")).stores[0].index)) < 5000


@pytest.mark.parametrize("name", ["features", "torch_2.16/features"])
def test_inductors_rarer_syntax_is_read_whole(name):
    report = analyzed(name)
    assert report.skipped == ()
    kernels = [(analysis, kernel) for analysis in report.analyses for kernel in analysis.graph.kernels]
    assert {"split_scan", "user", "cpp"} <= {kernel.kind for _, kernel in kernels}
    assert all(time.bytes_moved for analysis, kernel in kernels for time in analysis.kernel_times(kernel))
    assert all(analysis.memory.peak_bytes for analysis in report.analyses)
    through_block_pointers = report.analyses[0].kernel_times(report.graphs[0].kernels[0])[0]
    assert through_block_pointers.bytes_moved == 4096 * (3000 * 2 + 4 + 4 + 2)
