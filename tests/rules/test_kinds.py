"""What the findings on fixtures/dumps/kinds say, beyond their rows in expected.tsv."""

import pytest

from tests.rules.support import findings, only


@pytest.mark.parametrize(
    ("rule", "name", "is_offered"),
    [
        ("unfused-attention", "three_dimensional_attention", True),
        ("thin-matmul", "outer_state", True),
        ("thin-matmul", "weighted_experts", False),
        ("second-read", "group_int8_cast", True),
        ("second-read", "tile_fp8_cast", False),
    ],
)
def test_a_later_release_is_offered_only_where_its_dump_is_sound(rule, name, is_offered):
    remedies = only(rule, f"kinds/{name}").remedies
    assert any("torch 2.15" in remedy.summary for remedy in remedies) == is_offered
    assert (findings(rule, f"kinds/torch_2.16/{name}") == []) == is_offered


@pytest.mark.parametrize("release", ["", "torch_2.16/"])
def test_a_cache_whose_old_value_is_read_is_told_to_write_last(release):
    finding = only("input-copy", f"kinds/{release}cache_read_late")
    assert finding.message.endswith("because its old value is read after the write")
    assert finding.remedies[0].summary.startswith("do the write last")
    assert finding.remedies[1].options == {"reorder_for_locality": False}


def test_one_finding_covers_forward_and_backward():
    finding = only("unfused-attention", "kinds/capped_attention")
    assert len({place.graph for place in finding.occurrences}) == 2
