import pytest

from tests.rules.support import only

RULE = "aten-fallback"


@pytest.mark.parametrize("name", ["polar_rotary", "torch_2.16/polar_rotary"])
def test_all_complex_arithmetic_of_a_step_is_one_finding(name):
    finding = only(RULE, f"variants/{name}")
    assert finding.severity == "warning"
    assert {place.graph for place in finding.occurrences} == {"g1", "g2"}


def test_an_op_with_no_known_rewrite_warns_by_its_cost_and_sorting_is_nothing():
    finding = only(RULE, "variants/library_ops")
    assert (finding.severity, finding.data["ops"]) == ("warning", ["aten.digamma"])


@pytest.mark.parametrize("name", ["vae_serve.aten_group_norm", "ranking_train.aten_embedding_backward"])
def test_an_op_that_is_left_to_aten_as_a_cure_is_a_note(name):
    assert only(RULE, name).severity == "note"
