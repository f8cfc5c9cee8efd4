import pytest

import kernlint
from tests.rules.support import measured_us, only, warned_rules
from tests.support import analyzed, dump, trace

RULE = "input-copy"


def test_a_trace_sharpens_the_time():
    finding = only(RULE, kernlint.analyze(dump("view_update"), profile=trace("view_update")))
    assert finding.cost.time_us == pytest.approx(measured_us("view_update"), rel=0.02)


@pytest.mark.parametrize(
    "name", ["cache_view", "torch_2.16/cache_view", "view_accumulate", "view_update_then_read"]
)
def test_other_updates_through_a_view(name):
    finding = only(RULE, f"variants/{name}")
    assert (finding.severity, finding.data["bytes"]) == ("warning", 128 << 20)
    assert "not a view" in finding.remedies[0].summary


def test_a_slice_assigned_through_a_view_rewrites_the_input():
    finding = only(RULE, "variants/view_slice_assignment")
    before, after = (
        analyzed(f"variants/{n}").program.step.gpu_us for n in ("view_slice_assignment", "slice_assignment")
    )
    assert finding.severity == "warning"
    assert finding.cost.time_us == pytest.approx(before - after, rel=0.05)


def test_a_custom_op_is_told_to_slice_inside():
    name = "variants/custom_op_on_copied_slice"
    assert "pass variants.bump the whole tensor" in only(RULE, name).remedies[0].summary
    assert warned_rules(name) == [RULE]
