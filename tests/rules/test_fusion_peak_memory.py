import pytest

import kernlint
from tests.rules.support import only
from tests.support import analyzed, dump

RULE = "fusion-peak-memory"


def test_it_counts_the_terms_and_saves_no_time():
    finding = only(RULE, "running_sum")
    assert finding.cost.time_us is None
    assert finding.data["terms"] == 8


@pytest.mark.parametrize("name", ["expert_sum", "torch_2.16/expert_sum"])
def test_the_settings_come_from_the_graph_and_drop_the_peak_as_promised(name):
    finding = only(RULE, f"variants/{name}")
    # The settings that `expert_sum_staged` was compiled with.
    assert finding.remedies[0].options == {"realize_acc_reads_size_threshold": 1 << 27, "max_fusion_size": 1}
    before, after = (analyzed(f"variants/{n}").program.step.peak_bytes for n in (name, "expert_sum_staged"))
    assert finding.cost.memory_bytes == before - after


def test_a_term_may_be_made_of_two_buffers():
    finding = only(RULE, "variants/gated_expert_sum")
    assert (finding.data["terms"], finding.cost.memory_bytes) == (4, (8 - 3) * (64 << 20))


def test_an_older_release_is_offered_no_setting():
    finding = only(RULE, kernlint.analyze(dump("running_sum"), torch="2.8"))
    assert [remedy.kind for remedy in finding.remedies] == ["source"]
    assert "needs torch 2.9" in finding.not_remedies[0]


def test_a_small_share_of_the_peak_is_not_worth_the_time():
    report = kernlint.analyze(dump("running_sum"), options={RULE: {"min-share": 0.8}})
    assert only(RULE, report).severity == "note"
