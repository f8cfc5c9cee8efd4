"""The fleet's programs that are modelled on bug reports: what their findings say."""

import pytest

from tests.rules.support import only
from tests.support import analyzed


@pytest.mark.parametrize("name", ["wide_head_gqa", "block_fp8_cast", "cumprod_backward"])
def test_a_release_without_the_fault_is_a_remedy(name):
    assert "torch 2.15" in analyzed(name).findings[0].remedies[-1].summary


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
