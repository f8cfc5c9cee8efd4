"""What the cost model counts, and how its predictions move. `benchmarks/costs` scores it."""

import pytest

import kernlint
from benchmarks.costs import fit, recordings
from kernlint.analysis.arithmetic import ConvolutionShape
from kernlint.analysis.cost.access import SECTOR_BYTES, touched
from kernlint.analysis.cost.fitted import FITTED
from kernlint.analysis.cost.library_time import shaped_us
from kernlint.analysis.cost.work import work_of
from tests.generated import analyze_text, empty, kernel_text, module_text, parse, pointwise, tensor
from tests.support import analyzed, dump

ELEMENTS = 1 << 26
DIGITS = "x1 = xindex % 4096\nx2 = xindex // 4096\n"


def kernel(value, setup="", elements=ELEMENTS, **pointers):
    body = f"{DIGITS}{setup}\ntl.store(out_ptr0 + (x0), {value})"
    return pointwise("k", body, elements, **{"in_ptr0": "bf16", "out_ptr0": "bf16", **pointers})


def time_of(tmp_path, text, gpu="h100"):
    (analysis,) = analyze_text(tmp_path, text, gpu=gpu).analyses
    return analysis.every_time[0]


@pytest.mark.parametrize(
    ("index", "sectors", "vector"),
    [
        ("x0", 64, 8),
        ("x1 + 4097*x2", 64, 1),
        ("2*x0", 128, 1),
        ("64*x0", 1024, 1),
        ("x2 + 16384*x1", 1024, 1),
        ("x2", 1, 1),
        ("x0 // 4", 16, 1),
        ("x1 % 32 + 64*(x1 // 32)", 64, 8),
        ("(x1.to(tl.float32) * 0.5).to(tl.int32)", 32, 1),
        ("tl.minimum(x1 + 1, 4095)", 64, 1),
        ("4095 - tl_math.abs(x1 - 4095)", 64, 8),
    ],
)
def test_the_sectors_that_a_block_touches(index, sectors, vector):
    (parsed,) = parse(kernel(f"tl.load(in_ptr0 + ({index}))")).kernels
    load = work_of(parsed, None).streams[0]
    assert (touched(load.pattern, (("x", 1024),), SECTOR_BYTES), load.vector) == (sectors, vector)


def test_a_gather_of_rows_is_coalesced_and_one_of_elements_is_not():
    def sectors(index):
        text = kernel(
            f"tl.load(in_ptr0 + ({index}))", "row = tl.load(at + x2)\none = tl.load(at + x0)", at="i64"
        )
        return touched(
            work_of(parse(text).kernels[0], None).streams[-2].pattern, (("x", 1024),), SECTOR_BYTES
        )

    assert sectors("x1 + 4096*row") == pytest.approx(64)
    assert sectors("one") == pytest.approx(1024)


LOAD = "tl.load(in_ptr0 + (x0)).to(tl.float32)"


@pytest.mark.parametrize(
    ("text", "limit", "line"),
    [
        (kernel(f"2 * {LOAD}"), "bandwidth", None),
        (kernel(f"2 * {LOAD}", elements=1 << 13), "launch", None),
        (kernel("picked", "picked = tl.load(in_ptr0 + (x2 + 16384*x1))"), "access", "picked ="),
        (kernel("noise * data", f"data = {LOAD}\nnoise = tl.randn(7, x0)"), "arithmetic", "noise ="),
        (
            kernel("0", f"tl.atomic_add(sums + tl.load(at + x0) + 4096*x2, {LOAD})", at="i32", sums="fp32"),
            "atomics",
            "atomic_add",
        ),
    ],
    ids=["bandwidth", "launch", "access", "arithmetic", "atomics"],
)
def test_the_limit_and_its_line_are_named(tmp_path, text, limit, line):
    (analysis,) = analyze_text(tmp_path, text, gpu="h100").analyses
    (time,), source = analysis.every_time, analysis.graph.kernels[0].source.splitlines()
    assert time.limited_by == limit
    assert line in source[time.prediction.lines[0]] if line else time.prediction.lines == ()
    assert (time.roofline_us < time.predicted_us < 1.3 * time.roofline_us) == (limit == "bandwidth")


@pytest.mark.parametrize(("name", "limit"), [("row_argmax", "parallelism"), ("tall_rmsnorm_8192", "spills")])
def test_limits_that_turn_on_the_config(name, limit):
    assert analyzed(name).program.gains[0].limited_by == limit


def test_a_table_is_read_once_while_l2_keeps_it(tmp_path):
    def passes(entries):
        text = kernel(f"{LOAD} + tl.load(table + x0 % {entries})", table="bf16")
        (analysis,) = analyze_text(tmp_path, text, gpu="h100").analyses
        _, demand = analysis.cost.demands(analysis.graph.kernels[0], None)[0]
        return (demand.moves.memory_bytes - 4 * ELEMENTS) / (2 * entries)

    assert passes(1 << 20) == 1
    assert passes(1 << 25) > 1.5


def test_a_broadcast_is_not_blamed_on_its_stride(tmp_path):
    rows = " + ".join(f"tl.load({name} + x1)" for name in "abcd")
    broadcast = time_of(tmp_path, kernel(rows, **dict.fromkeys("abcd", "i64"))).prediction
    assert broadcast.reason == "its load of a goes over the same 32 KiB 16,384 times"
    strided = time_of(tmp_path, kernel("tl.load(a + (x1 * 32 + x2 // 512))", a="fp32")).prediction
    assert "strided load of a touches" in strided.reason


def test_a_slower_memory_hides_arithmetic(tmp_path):
    text = kernel(f"libdevice.erf({LOAD}) * libdevice.tanh({LOAD})")
    assert [time_of(tmp_path, text, gpu).limited_by for gpu in ("h200", "l4")] == ["arithmetic", "bandwidth"]


def test_an_action_of_unknown_bytes_has_no_time(tmp_path):
    pointers = {"arg_A": "*fp32", "out_ptr0": "*fp32"}
    (analysis,) = analyze_text(
        tmp_path, kernel_text("k", pointers, "helper(arg_A, out_ptr0)", "template")
    ).analyses
    assert (analysis.predicted_us, analysis.time_us, analysis.untimed_names) == (None, 0, ["k"])


def test_library_calls_are_priced_by_shape():
    cost = kernlint.analyze(dump("rotary_trig"), gpu="h100").analyses[0].cost
    large = cost.matmul(8192, 8192, 8192, "bfloat16")
    assert 1 < large / (2 * 8192**3 / 989.5e6) < 1.4  # the card's peak
    assert cost.matmul(8192, 8191, 8191, "bfloat16", aligned=False) > 2 * large
    assert cost.matmul(8192, 8192, 8192, "float32") > 5 * cost.matmul(8192, 8192, 8192, "float32", tf32=True)
    assert cost.matmul(1, 8192, 8192, "bfloat16") == pytest.approx(cost.pass_over(2 * 8192**2), rel=0.25)
    heads = 4, 16, 4096, 4096, 128, "bfloat16"
    assert (
        cost.attention(*heads, causal=True)
        < 0.6 * cost.attention(*heads)
        < 0.6 * cost.attention(*heads, masked=True)
    )


def test_a_long_matmul_runs_at_the_power_limit():
    cost = analyzed("bert_serve").analyses[0].cost
    short, long = (cost.matmul(rows, 8192, 8192, "bfloat16") / rows for rows in (4096, 1 << 18))
    assert 1.05 < long / short < 1.15


def test_groups_that_cudnn_runs_one_by_one_cost_more():
    """On an H100, groups of 48 channels reached 36 TFLOP/s, those of 32 three times that, and long ones 2."""
    machine = analyzed("bert_serve").analyses[0].cost.machine

    def rate(width, taps):
        operations = 2 * 16 * 50176 * width * width * taps
        kind = {"backward": False, "channels_last": True, "pointwise": False, "has_aligned_planes": True}
        sizes = {"groups": 16, "points": 50176, "taps": taps, "stride": 1, "results": ("output",)}
        shape = ConvolutionShape(operations, "bfloat16", width, width, **kind, **sizes)
        return operations / shaped_us(shape, 4 * 16 * 50176 * width, False, machine, FITTED)[0]

    assert rate(32, 9) > 2 * rate(48, 9) > 4 * rate(48, 128)


def test_a_library_call_on_an_empty_tensor_is_little_more_than_a_launch():
    cost = analyzed("rotary_trig").analyses[0].cost
    assert max(cost.attention(1, 1, 0, 0, 64, "bfloat16"), cost.matmul(0, 8, 8, "bfloat16")) < 5


def test_a_step_is_split_by_kind(tmp_path):
    call = f"""
        buf0 = {empty(4096, 4096)}
        extern_kernels.mm(a, a, out=buf0)
        torch.ops._c10d_functional.all_reduce_.default(buf0, 'sum', '0')
        torch.ops._c10d_functional.wait_tensor.default(buf0)
        return (buf0, )
    """
    program = analyze_text(tmp_path, module_text(call, {"a": tensor(4096, 4096)}), gpu="h100").program
    assert [kind for kind, us in program.step.by_kind.items() if us] == ["matmul", "communication"]
    assert program.step.gpu_us == pytest.approx(program.step.predicted_us)


def test_a_step_waits_for_its_host_unless_it_is_replayed():
    plain, replayed = (analyzed(name).program.step for name in ("bert_serve", "bert_serve.cudagraphs"))
    assert plain.waiting_us > 2 * plain.gpu_us
    assert replayed.waiting_us == 0


def test_a_program_is_predicted_by_constants_fitted_on_others():
    others = [recordings.load(name, "fleet") for name in ("distill_train", "qwen2_prefill", "dit_train")]
    constants = fit.fit(fit.samples_of(others))
    unseen = recordings.load("falcon_train", "further")
    assert constants != FITTED
    assert unseen.analysed(constants).step.predicted_us == pytest.approx(unseen.gpu_us, rel=0.15)


@pytest.mark.parametrize(
    "access",
    [
        "tl.store(out_ptr0 + (x0), tl.load(in_ptr0 + (at + 2048*x2)))",
        "tl.atomic_add(out_ptr0 + (at + 2048*x2), tl.load(in_ptr0 + (x0)))",
    ],
)
def test_indices_that_come_from_positions_alone_are_in_order(tmp_path, access):
    def time_with(entry):
        table = pointwise("table", f"tl.store(out_ptr0 + (x0), {entry})", 4096, in_ptr0="i64", out_ptr0="i64")
        body = f"{DIGITS}at = tl.load(in_ptr1 + (x1))\n{access}"
        resample = pointwise("resample", body, ELEMENTS, in_ptr0="fp32", in_ptr1="i64", out_ptr0="fp32")
        call = f"""
            buf0 = {empty(4096, dtype="int64")}
            table.run(arg1_1, buf0, 4096)
            buf1 = {empty(ELEMENTS, dtype="float32")}
            resample.run(arg0_1, buf0, buf1, {ELEMENTS})
            return (buf1, )
        """
        inputs = {"arg0_1": tensor(ELEMENTS, dtype="float32"), "arg1_1": tensor(4096, dtype="int64")}
        text = module_text(call, inputs, [table, resample])
        return analyze_text(tmp_path, text, gpu="h100").analyses[0].every_time[1].us

    assert time_with("(x0.to(tl.float32) * 0.5).to(tl.int32)") < 0.8 * time_with("tl.load(in_ptr0 + (x0))")
