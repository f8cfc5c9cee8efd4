import pytest

from tests.generated import analyze_text
from tests.rules.support import findings, warned_rules
from tests.support import dump_text

RULE = "copy-kernel"


def test_a_copy_that_aligns_a_matmuls_rows_is_worth_having(tmp_path):
    text = dump_text("variants/slice_before_matmul").replace("6144", "6145")
    assert findings(RULE, analyze_text(tmp_path, text)) == []


def test_a_collective_needs_its_copy(tmp_path):
    text = dump_text("slice_copy").replace(
        "ops.corpus.row_max", "ops._c10d_functional.all_gather_into_tensor"
    )
    assert findings(RULE, analyze_text(tmp_path, text)) == []


@pytest.mark.parametrize("name", ["view_update", "repeated_kv", "upcast_logits", "complex_rotary"])
def test_it_leaves_a_copy_to_the_rule_that_explains_it(name):
    assert findings(RULE, name) == []
    assert len(warned_rules(name)) == 1
