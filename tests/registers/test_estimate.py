import statistics
from dataclasses import replace

import pytest

from kernlint.analysis.cards import find_card
from kernlint.analysis.occupancy import register_budget
from kernlint.analysis.registers import (
    assigned_registers,
    estimate_registers,
    live_registers_by_line,
    pressure_of,
    spill_words,
)
from kernlint.model.config import SPILL_THRESHOLD_WORDS, LaunchConfig
from tests.registers.support import COPY, kernel_from, measured, user_kernel


def budget_of(config):
    return register_budget(find_card("H200"), 32 * config.num_warps)


def said_to_spill(kernel, config):
    return spill_words(estimate_registers(kernel, config).value, budget_of(config)) > SPILL_THRESHOLD_WORDS


@pytest.mark.parametrize(
    ("name", "spilling"),
    [
        ("tall_rmsnorm_8192", 1),
        ("shared_norm_1024x4", 1),
        ("shared_norm_1024x4.threshold_16", 1),
        ("shared_norm_1024x4.no_mix_order", 1),
        ("decoder_recurrent", 3),
        ("tall_rmsnorm_8192.split_32", 0),
        ("tall_rmsnorm_4096", 0),
        ("tall_gated_512x6", 0),
        ("rmsnorm_2048", 0),
        ("rmsnorm_16384", 0),
        ("decoder_768", 0),
        ("shared_norm_1024x4.max_reads_10", 0),
        ("hf_llama", 0),
        ("hf_gpt2", 0),
        ("hf_t5", 1),
        ("row_argmax", 0),
    ],
)
def test_the_verdict_is_the_gpus(name, spilling):
    cases = measured(name)
    real = [(kernel.name, config) for kernel, config, gpu in cases if gpu["n_spills"] > SPILL_THRESHOLD_WORDS]
    assert cases and len(real) == spilling
    assert [(kernel.name, config) for kernel, config, _ in cases if said_to_spill(kernel, config)] == real


def test_assigned_registers_are_near_the_gpus():
    errors = []
    for kernel, config, gpu in (*measured("decoder_recurrent"), *measured("hf_llama"), *measured("hf_gpt2")):
        demand = estimate_registers(kernel, config)
        assert demand.low <= demand.value <= demand.high
        registers = assigned_registers(demand.value, budget_of(config), kernel, config)
        assert min(demand.value, budget_of(config)) <= registers <= budget_of(config)
        errors.append(abs(registers / gpu["n_regs"] - 1))
    assert statistics.median(errors) <= 0.15


def test_half_the_rows_cures_the_decoders_spills():
    for kernel, config, gpu in measured("decoder_recurrent"):
        if gpu["n_spills"] > 200:
            halved = LaunchConfig({**config.blocks, "XBLOCK": 2}, config.num_warps)
            assert estimate_registers(kernel, halved).low <= budget_of(halved)
            return
    pytest.fail("the worst kernel was not found")


def row_kernel(index="r0_1 + 4096*x0", dtype="*fp32", columns=4096, result="tmp1 * tmp3"):
    """`tmp1` is loaded before a row's sum and read after it."""
    signature = {"in_ptr0": dtype, "in_ptr1": "*fp32", "out_ptr0": "*fp32", "XBLOCK": "constexpr"}
    body = f"""
        xnumel = 1024
        r0_numel = {columns}
        R0_BLOCK: tl.constexpr = 4096
        xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:, None]
        r0_index = tl.arange(0, R0_BLOCK)[None, :]
        r0_1 = r0_index
        x0 = xindex
        tmp0 = tl.load(in_ptr1 + (r0_1 + 4096*x0), None)
        tmp1 = tl.load(in_ptr0 + ({index}), None).to(tl.float32)
        tmp2 = tl.broadcast_to(tmp0, [XBLOCK, R0_BLOCK])
        tmp3 = tl.sum(tmp2, 1)[:, None]
        tmp4 = {result}
        tl.store(out_ptr0 + (r0_1 + 4096*x0), tmp4, None)
    """
    return kernel_from("persistent_reduction", signature, body)


def words(kernel, config, term):
    return max(pressure_of(kernel).weighted(config, {term: 1}))


def words_at_the_sum(kernel, config, *terms):
    return pressure_of(kernel).weighted(config, dict.fromkeys(terms, 1))[0]


@pytest.mark.parametrize(
    ("variant", "rows", "warps", "expected"),
    [
        ({}, 4, 4, 128),
        ({}, 2, 4, 64),
        ({}, 4, 8, 64),
        ({"dtype": "*bf16"}, 4, 4, 64),  # two to a register until they are used
        ({"index": "r0_1"}, 4, 4, 32),  # one copy for all rows
        ({"index": "x0"}, 4, 4, 4),
        ({"columns": 2304}, 4, 4, 80),  # five rounds of 512 columns, not eight
        ({"result": "tmp0 * tmp1 * tmp3"}, 4, 4, 256),
    ],
)
def test_loads_held_across_a_reduction(variant, rows, warps, expected):
    config = LaunchConfig({"XBLOCK": rows}, warps)
    held = words_at_the_sum(row_kernel(**variant), config, "waiting", "working")
    assert held == expected + rows  # and the sums themselves


def test_what_can_be_combined_before_a_reduction_is_not_unavoidable():
    kernel = row_kernel(result="tmp0 * tmp1 * tmp3")
    assert words(kernel, LaunchConfig({"XBLOCK": 4}, 4), "unavoidable") == 128


def test_a_strided_load_needs_an_address_an_element():
    config = LaunchConfig({"XBLOCK": 1}, 4)
    assert words(row_kernel(), config, "address") == 3 * 32 / 4
    assert words(row_kernel(index="2*r0_1 + 8192*x0"), config, "address") == 32 + 2 * 32 / 4


def test_rows_that_span_threads_keep_the_written_order():
    kernel, config = next((k, c) for k, c, _ in measured("tall_rmsnorm_8192") if k.kind == "mix_order")
    narrow = replace(
        kernel, digest="narrow", constants={**kernel.constants, "R0_BLOCK": 512, "r0_numel": 512}
    )
    assert words(kernel, config, "in_order") == 0 < words(kernel, config, "unavoidable")
    assert words(narrow, config, "unavoidable") == 0 < words(narrow, config, "in_order")


def test_a_loop_of_one_pass_carries_nothing():
    kernel = next(k for k, _, _ in measured("tall_rmsnorm_8192") if k.kind == "reduction")
    assert words(kernel, LaunchConfig({"XBLOCK": 1, "R0_BLOCK": 4096}, 4), "accumulator") == 32
    assert words(kernel, LaunchConfig({"XBLOCK": 1, "R0_BLOCK": 8192}, 4), "accumulator") == 0


def test_lines_peak_at_the_estimate_inside_the_loop():
    kernel, config = next((k, c) for k, c, _ in measured("tall_rmsnorm_8192") if k.kind == "mix_order")
    by_line, loop = live_registers_by_line(kernel, config), kernel.rsplit_loop
    assert max(by_line.values()) == estimate_registers(kernel, config).value
    assert loop.line < max(by_line, key=by_line.get) <= loop.last_line
    assert by_line[min(by_line)] < 32


def test_the_parts_of_a_foreach_kernel_do_not_add_up():
    for kernel, config, gpu in measured("adamw"):
        assert kernel.kind == "foreach"
        assert estimate_registers(kernel, config).low <= gpu["n_regs"] * 1.5


def test_a_hand_written_kernel_gets_a_wider_range():
    generated = estimate_registers(row_kernel(), LaunchConfig({"XBLOCK": 4}, 4))
    written = estimate_registers(user_kernel(COPY), LaunchConfig({"BLOCK": 16384}, 4))
    assert written.high / written.value > 1.1 * generated.high / generated.value


@pytest.mark.parametrize(
    ("body", "blocks"),
    [
        (COPY, {}),
        (COPY, {"BLOCK": 0}),
        (COPY, {"BLOCK": -8}),
        (COPY, {"BLOCK": 1 << 100}),
        (COPY.replace("tl.load(src + at)", "helper(src, at)"), {"BLOCK": 64}),
        ("at = tl.arange(0, BLOCK)\ntl.store(dst + at[:, None] * BLOCK + at[None, :], 1.0)", {"BLOCK": 64}),
        ("pass", {"BLOCK": 64}),
    ],
)
def test_what_cannot_be_told_is_unknown(body, blocks):
    kernel, config = user_kernel(body), LaunchConfig(blocks, 4)
    assert estimate_registers(kernel, config) is None
    assert live_registers_by_line(kernel, config) == {}


def test_templates_are_not_estimated():
    templates = [
        (kernel, config) for kernel, config, _ in measured("mm_template") if kernel.kind == "template"
    ]
    assert [estimate_registers(*each) for each in templates] == [None]
