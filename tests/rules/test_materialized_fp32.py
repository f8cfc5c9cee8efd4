import pytest

from tests.generated import analyze_text, copy, empty, module_text, tensor
from tests.rules.support import findings
from tests.support import analyzed, dump_text, truth

RULE = "materialized-fp32"
LARGE = 1 << 26


@pytest.mark.parametrize("name", ["ce_scaled", "torch_2.13/ce_scaled", "torch_2.16/ce_scaled"])
def test_the_chunked_logits_gradient_is_one_finding(name):
    (finding,) = findings(RULE, name)
    assert (finding.severity, finding.data["shape"]) == ("warning", (4096, 200003))
    assert "3.05 GiB" in finding.message
    assert f"{finding.buffer} = empty_strided_cuda" in dump_text(name).split("\n")[finding.location.line - 1]
    assert finding.remedies[0].options == {"realize_reads_threshold": 6}
    measured = truth("ce_scaled")["peak_bytes"] - truth("ce_scaled.threshold_6")["peak_bytes"]
    assert finding.cost.memory_bytes == pytest.approx(measured, rel=0.02)


@pytest.mark.parametrize("name", ["shared_norm_1024x4", "gated_norm_4096x3"])
def test_both_thresholds_are_raised_where_one_is_a_half_measure(name):
    options = findings(RULE, name)[0].remedies[0].options
    assert options == {"realize_reads_threshold": 16, "realize_acc_reads_threshold": 16}


def test_no_threshold_is_offered_for_the_operand_of_a_library_call():
    (finding,) = findings(RULE, "upcast_logits")
    assert [remedy.kind for remedy in finding.remedies] == ["source"]
    assert finding.data["readers"] == ["corpus.row_max"]


@pytest.mark.parametrize(
    ("outer", "elements", "returned", "expected"),
    [
        ("bf16", LARGE, "buf1", 1),
        ("bf16", LARGE, "buf1, buf0", 0),
        ("fp32", LARGE, "buf1", 0),
        ("bf16", 4096, "buf1", 0),
    ],
    ids=["temporary", "saved for backward", "fp32 throughout", "small"],
)
def test_only_large_temporaries_between_half_precision_tensors_count(
    tmp_path, outer, elements, returned, expected
):
    dtype = {"bf16": "bfloat16", "fp32": "float32"}[outer]
    call = f"""
        buf0 = {empty(elements, dtype="float32")}
        up.run(arg0_1, buf0, {elements})
        buf1 = {empty(elements, dtype=dtype)}
        down.run(buf0, buf1, {elements})
        return ({returned}, )
    """
    kernels = [copy("up", outer, "fp32", elements), copy("down", "fp32", outer, elements)]
    report = analyze_text(tmp_path, module_text(call, {"arg0_1": tensor(elements, dtype=dtype)}, kernels))
    assert len(findings(RULE, report)) == expected


def test_a_buffer_counts_once_for_each_place_that_it_is_read_at():
    (finding,) = findings(RULE, "variants/norm_then_rotary")
    assert finding.remedies[0].options == {"realize_reads_threshold": 7, "realize_opcount_threshold": 100}
    assert finding.remedies[1].options["realize_acc_reads_threshold"] == 14
    assert findings(RULE, "variants/norm_then_rotary_recomputed") == []


def test_its_memory_counts_although_it_was_allocated_under_another_name(tmp_path):
    call = f"""
        buf0 = {empty(LARGE, dtype="float32")}
        buf1 = buf0; del buf0  # reuse
        up.run(arg0_1, buf1, {LARGE})
        buf2 = {empty(LARGE // 2)}
        down.run(buf1, buf2, {LARGE // 2})
        return (buf2, )
    """
    kernels = [copy("up", "bf16", "fp32", LARGE), copy("down", "fp32", "bf16", LARGE // 2)]
    (finding,) = findings(RULE, analyze_text(tmp_path, module_text(call, {"arg0_1": tensor(LARGE)}, kernels)))
    assert finding.cost.memory_bytes == 4 * LARGE


def test_one_that_only_a_change_of_source_cures_warns_by_its_cost():
    report = analyzed("vae_serve")
    finding = max(findings(RULE, report), key=lambda each: each.cost.memory_bytes)
    assert finding.cost.memory_bytes > 0.3 * report.program.step.peak_bytes
    assert (finding.severity, [remedy.kind for remedy in finding.remedies]) == ("warning", ["source"])
