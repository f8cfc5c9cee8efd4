import pytest

import kernlint
from tests.rules.support import only
from tests.support import dump

RULE = "repeated-kv"


def test_keys_and_values_are_one_finding():
    finding = only(RULE, "repeated_kv")
    assert (finding.data["factor"], len(finding.occurrences)) == (8, 2)


@pytest.mark.parametrize("name", ["expanded_kv", "expanded_kv_dynamic", "torch_2.16/expanded_kv_dynamic"])
def test_expand_and_reshape(name):
    finding = only(RULE, f"variants/{name}")
    assert (finding.severity, finding.data["factor"], len(finding.occurrences)) == ("warning", 4, 2)


@pytest.mark.parametrize(
    ("name", "severity"),
    [("hf_llama", "note"), ("hf_llama_dynamic", "note"), ("variants/expanded_kv_fp32", "warning")],
)
def test_it_takes_five_percent_where_enable_gqa_could_lose_the_fused_kernel(name, severity):
    finding = only(RULE, name)
    assert (finding.severity, finding.data["factor"]) == (severity, 4)
    assert "unfused attention" in finding.not_remedies[0]


def test_copies_that_are_saved_for_backward_weigh_on_its_peak():
    finding = only(RULE, "variants/repeated_kv_trained")
    # Without the copies the peak moves to where their gradients are summed, so it falls by a little less.
    assert 0.8 * finding.data["bytes"] < finding.cost.memory_bytes < finding.data["bytes"]


def test_attention_written_as_matmuls():
    finding = only(RULE, "variants/expanded_kv_matmul")
    assert (finding.severity, finding.data["reader"]) == ("warning", "bmm")


def test_a_release_without_enable_gqa():
    finding = only(RULE, kernlint.analyze(dump("repeated_kv"), torch="2.4"))
    assert finding.severity == "warning"
    assert "needs torch 2.5" in finding.not_remedies[0]
