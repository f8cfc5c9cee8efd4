from dataclasses import replace

import pytest

from kernlint.analysis.cards import CARDS
from kernlint.analysis.fitting_configs import configs_to_compile, fitting_configs
from kernlint.analysis.resources import config_resources, contenders, spilling, worth_compiling
from kernlint.analysis.shared_memory import estimate_shared_bytes
from kernlint.inductor.config_space import neighbours
from kernlint.inductor.launch_configs import candidate_configs, describe
from kernlint.model.config import Resources
from kernlint.model.device import Release
from kernlint.model.run import ChosenConfig
from tests.launch.support import first_kernel

H200 = CARDS["h200"]


def compiled(kernel, *results):
    return {
        (kernel.digest, config): Resources(registers, words, 0, "compiled")
        for config, registers, words in results
    }


@pytest.fixture
def tall():
    kernel, release = first_kernel("tall_rmsnorm_8192", "mix_order")
    return kernel, release, candidate_configs(kernel, release)[0]


def test_evidence_rises_from_estimated_to_compiled_to_measured(tall):
    kernel, release, config = tall
    known = compiled(kernel, (config, 32, 900))
    seen = [
        config_resources(kernel, release, H200)[0],
        config_resources(kernel, release, H200, known)[0],
        config_resources(
            kernel, release, H200, known, ChosenConfig(config, Resources(32, 912, 8192, evidence="measured"))
        )[0],
    ]
    assert [figures.evidence for figures in seen] == ["estimated", "compiled", "measured"]
    assert [figures.spill_words for figures in seen[1:]] == [900, 912]
    assert all(figures.spills for figures in seen)


@pytest.mark.parametrize(("registers", "spills"), [(32, True), (255, True), (200, False)])
def test_registers_from_a_trace_decide_whether_the_estimate_stands(tall, registers, spills):
    kernel, release, config = tall
    (figures,) = config_resources(
        kernel, release, H200, chosen=ChosenConfig(config, Resources(registers, evidence="measured"))
    )
    assert (figures.spills, figures.spill_words) == (spills, None)


def test_sixteen_words_are_not_a_spill(tall):
    kernel, release, config = tall
    verdicts = [
        config_resources(kernel, release, H200, compiled(kernel, (config, 255, words))) for words in (16, 17)
    ]
    assert [figures.spills for (figures,) in verdicts] == [False, True]


def test_without_a_card_nothing_is_estimated(tall):
    kernel, release, _ = tall
    (figures,) = config_resources(kernel, release, None)
    assert figures.register_budget is figures.registers is figures.spills is figures.occupancy is None
    assert worth_compiling(kernel, [figures]) == ()


def test_a_spilling_candidate_runs_only_if_all_spill():
    kernel, release = first_kernel("tall_rmsnorm_8192", "pointwise")
    first, second = candidate_configs(kernel, release)
    one = config_resources(kernel, release, H200, compiled(kernel, (first, 255, 99), (second, 40, 0)))
    both = config_resources(kernel, release, H200, compiled(kernel, (first, 255, 99), (second, 255, 20)))
    assert [figures.config for figures in contenders(one)] == [second]
    assert spilling(one) is None
    assert spilling(both).config == first


def test_a_tuned_config_is_added_and_is_the_one_that_runs(tall):
    kernel, release, config = tall
    tuned = replace(config, blocks={**config.blocks, "XBLOCK": 1})
    every = config_resources(
        kernel, release, H200, chosen=ChosenConfig(tuned, Resources(176, 0, 8192, evidence="measured"))
    )
    assert [figures.chosen for figures in every] == [False, True]
    assert spilling(every) is None


@pytest.mark.parametrize(("registers", "added"), [(32, []), (33, [4096])])
def test_half_the_block_is_tried_when_registers_limit_occupancy(registers, added):
    kernel, release = first_kernel("tall_rmsnorm_8192", "reduction")
    whole, usual = candidate_configs(kernel, release)
    every = config_resources(kernel, release, H200, compiled(kernel, (whole, registers, 0), (usual, 24, 0)))
    assert [figures.config.blocks["R0_BLOCK"] for figures in every if figures.conditional] == added


def test_a_pipeline_that_does_not_fit_is_dropped_from_torch_2_13():
    kernel, release = first_kernel("torch_2.13/tall_rmsnorm_8192", "mix_order")
    every = config_resources(kernel, release, H200)
    assert [describe(figures.config) for figures in contenders(every)] == ["XBLOCK=4, 8 warps"]
    assert contenders(config_resources(kernel, Release((2, 12), (2, 12)), H200)) == ()


@pytest.mark.parametrize(
    ("name", "kind", "compiled_bytes"),
    [
        ("tall_rmsnorm_8192", "mix_order", 8192),
        ("torch_2.13/tall_rmsnorm_8192", "mix_order", 295072),
        ("torch_2.16/shared_norm_1024x4.max_reads_0", "mix_order", 102592),
        ("mm_template", "template", 98304),
    ],
)
def test_shared_memory_is_close_to_what_triton_assigns(name, kind, compiled_bytes):
    kernel, release = first_kernel(name, kind)
    estimate = estimate_shared_bytes(kernel, candidate_configs(kernel, release)[0], H200)
    assert estimate == pytest.approx(compiled_bytes, rel=0.02)


def test_only_suspects_are_worth_compiling(tall):
    kernel, release, config = tall
    assert worth_compiling(kernel, config_resources(kernel, release, H200)) == (config,)
    assert (
        worth_compiling(kernel, config_resources(kernel, release, H200, compiled(kernel, (config, 32, 9))))
        == ()
    )
    small, _ = first_kernel("tall_rmsnorm_8192", "pointwise")
    assert worth_compiling(small, config_resources(small, release, H200)) == ()


def test_the_search_for_a_cure_goes_on_until_compiled_ones_fit(tall):
    kernel, release, config = tall
    known = compiled(kernel, (config, 32, 912))
    while wanted := configs_to_compile(kernel, config_resources(kernel, release, H200, known), H200, known):
        known |= compiled(kernel, *((c, 128, 0 if c.blocks["XBLOCK"] == 1 else 50) for c in wanted))
    cures = fitting_configs(kernel, config, H200, known)
    assert describe(cures[0].config) == "XBLOCK=1, 8 warps"
    assert {(cure.evidence, cure.spills) for cure in cures} == {("compiled", False)}


def test_a_cure_never_changes_what_the_grid_or_the_body_counts_on(tall):
    kernel, _, config = tall
    assert {near.blocks["RSPLIT_SIZE"] for near in neighbours(kernel, config)} == {128}
    user, release = first_kernel("user_triton", "user")
    assert {near.blocks["BLOCK"] for near in neighbours(user, candidate_configs(user, release)[0])} == {1024}
    template, release = first_kernel("mm_template", "template")
    assert not list(neighbours(template, candidate_configs(template, release)[0]))
