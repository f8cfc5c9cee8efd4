"""The fleet's programs that are modelled on bug reports: each is named, costed, and quiet once cured."""

import pytest

from tests.rules.support import findings, only, warned_rules
from tests.support import analyzed, truth

REPORTS = {
    "wide_head_gqa": "unfused-attention",
    "moe_combine_bmm": "thin-matmul",
    "short_conv": "short-convolution",
    "block_fp8_cast": "second-read",
    "cumprod_backward": "unrolled-gradient",
    "checkpoint_twice": "idle-tensors",
}
# Several of these programs also have a kernel that is slow or spills, cured or not.
ON_SINGLE_KERNELS = {"slow-kernel", "mix-order-overfusion"}


@pytest.mark.parametrize(("name", "rule"), REPORTS.items())
def test_one_warning_names_the_fault_and_none_is_left_once_cured(name, rule):
    assert [each for each in warned_rules(name) if each not in ON_SINGLE_KERNELS] == [rule]
    assert findings(rule, f"{name}.cured") == []
    assert set(warned_rules(f"{name}.cured")) <= ON_SINGLE_KERNELS


@pytest.mark.parametrize("name", [name for name in REPORTS if name != "checkpoint_twice"])
def test_the_time_is_near_what_the_cure_gained(name):
    gained = 1000 * (truth(name)["gpu_ms"] - truth(f"{name}.cured")["gpu_ms"])
    assert gained / 2 < only(REPORTS[name], name).cost.time_us < gained * 2


@pytest.mark.parametrize(
    ("name", "cured", "rule", "within"),
    [
        ("wide_head_gqa", "wide_head_gqa.cured", "unfused-attention", 0.1),
        ("moe_combine_bmm", "moe_combine_bmm.cured", "thin-matmul", 0.1),
        ("checkpoint_twice", "checkpoint_twice.cured", "idle-tensors", 0.4),
        ("llama_train", "llama_loss_only", "unused-output", 0.02),
        ("neox_train", "neox_loss_only", "unused-output", 0.02),
    ],
)
def test_the_memory_is_near_what_the_cure_gained(name, cured, rule, within):
    gained = truth(name)["peak_bytes"] - truth(cured)["peak_bytes"]
    assert only(rule, name).cost.memory_bytes == pytest.approx(gained, rel=within)


@pytest.mark.parametrize("name", ["wide_head_gqa", "block_fp8_cast", "cumprod_backward"])
def test_a_release_without_the_fault_is_a_remedy(name):
    assert "torch 2.15" in only(REPORTS[name], name).remedies[-1].summary


def test_wide_heads_are_not_told_to_share():
    remedies = (remedy for each in analyzed("wide_head_gqa.cured").findings for remedy in each.remedies)
    assert not any("enable_gqa" in remedy.summary for remedy in remedies)
    assert "repeat" in only("unfused-attention", "wide_head_gqa").remedies[0].summary


def test_an_unused_output_says_what_is_assumed():
    assert only("unused-output", "llama_train").details[0].startswith("assumed: only the loss")


def test_attention_leaves_a_slow_scatter_to_its_own_rule():
    report = analyzed("deberta_train")
    named = {(place.graph, place.kernel) for place in only("unfused-attention", report).occurrences}
    kernels = [report.program[graph].graph.kernel(name) for graph, name in named if name]
    assert "2 forward and 2 backward" in only("unfused-attention", report).details[1]
    assert {graph for graph, _ in named} == {graph.id for graph in report.graphs}
    assert not any(store.kind == "atomic" for kernel in kernels for store in kernel.stores)
