"""The rules about a kernel's insides, beyond their pairs in cases.tsv."""

import pytest

import kernlint
from tests.generated import analyze_text, empty, module_text, pointwise, tensor
from tests.support import analyzed, dump, dump_text, trace


def found(report, rule):
    assert report.skipped == ()
    return [finding for finding in report.findings if finding.rule == rule]


def edited(tmp_path, name, *changes, **flags):
    text = dump_text(name)
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return analyze_text(tmp_path, text, **flags)


def test_a_trace_turns_the_cost_into_a_measurement():
    (finding,) = found(kernlint.analyze(dump("hot_rows"), profile=trace("hot_rows")), "atomic-accumulation")
    assert (finding.cost.evidence, finding.cost.time_us) == ("measured", pytest.approx(460, rel=0.05))
    assert found(analyzed("hot_rows"), "atomic-accumulation")[0].cost.evidence == "estimated"


def test_integer_atomics_are_not_reported(tmp_path):
    assert found(edited(tmp_path, "hot_rows", ("*bf16", "*i32")), "atomic-accumulation") == []


def test_a_trace_shows_that_tf32_is_on():
    assert found(analyzed("tf32.cured"), "fp32-matmul")[0].confidence == "low"
    assert found(kernlint.analyze(dump("tf32.cured"), profile=trace("tf32.cured")), "fp32-matmul") == []
    assert found(kernlint.analyze(dump("tf32"), gpu="t4"), "fp32-matmul") == []


def test_a_really_odd_dynamic_size_is_not_reported(tmp_path):
    report = edited(
        tmp_path, "dynamic_width", ("arg1_1 = 4096", "arg1_1 = 4095"), ("arg3_1 = 2048", "arg3_1 = 2047")
    )
    assert found(report, "unaligned-dynamic") == []


def test_a_padded_stride_is_aligned(tmp_path):
    call = (
        f"buf0 = {empty(8192, 50257, strides=(50304, 1))}\nextern_kernels.mm(a, b, out=buf0)\nreturn (buf0, )"
    )
    inputs = {"a": tensor(8192, 768), "b": tensor(768, 50257, strides=(1, 768))}
    assert found(analyze_text(tmp_path, module_text(call, inputs)), "unaligned-matmul") == []
    (finding,) = found(
        analyze_text(tmp_path, module_text(call.replace("50304", "50257"), inputs)), "unaligned-matmul"
    )
    assert finding.data == {"strides": {"result": 50257}}


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("fp32", "libdevice.exp(data * wide) / data", 1),
        ("fp32", "data * libdevice.exp(wide).to(tl.float32)", 0),
        ("fp64", "libdevice.exp(data * wide) / data", 0),
    ],
    ids=["promoted", "scalar cast down", "intended"],
)
def test_fp64(tmp_path, dtype, value, expected):
    body = "data = tl.load(in_ptr0 + x0)\nwide = tl.full([1], 2.0, tl.float64)\n"
    body += f"tl.store(out_ptr0 + x0, {value})"
    text = pointwise("k", body, 1 << 26, in_ptr0=dtype, out_ptr0=dtype)
    assert len(found(analyze_text(tmp_path, text), "fp64-compute")) == expected


def test_a_pair_that_inductor_declines_warns_though_no_setting_cures_it():
    alone = kernlint.analyze(dump("variants/norm_then_rotary_recomputed"), select=["missed-mix-order"])
    (finding,) = found(alone, "missed-mix-order")
    assert (finding.severity, [remedy.kind for remedy in finding.remedies]) == ("warning", ["source"])


def test_missed_mix_order_before_the_release_that_has_it():
    (finding,) = found(kernlint.analyze(dump("rmsnorm_2048.no_mix_order"), torch="2.9"), "missed-mix-order")
    assert [remedy.kind for remedy in finding.remedies] == ["source"]
    assert "needs torch 2.10" in finding.not_remedies[0]


def test_partial_reduction_says_what_an_in_kernel_sum_and_atomics_would_do():
    (finding,) = found(analyzed("gated_norm_4096x3"), "partial-reduction")
    assert finding.data["workspace_bytes"] == 64 << 20
    assert all(word in " ".join(finding.not_remedies) for word in ("2048", "3072", "determinism"))


def test_branchy_cat_counts_branches_and_offers_no_knob_that_cannot_work():
    (finding,) = found(analyzed("cat_norm"), "branchy-cat")
    assert finding.data == {"branches": 8}
    assert [remedy.kind for remedy in finding.remedies] == ["source"]


@pytest.mark.parametrize(
    ("indices", "expected"),
    [(["3 + 64*x0"], 1), (["8*x0"], 1), (["2*x0"], 0), ([f"{at} + 8*x0" for at in range(8)], 0)],
    ids=["one column", "one of eight", "every other", "all eight columns"],
)
def test_a_load_of_one_column(tmp_path, indices, expected):
    loads = " + ".join(f"tl.load(in_ptr0 + ({index}))" for index in indices)
    text = pointwise("k", f"tl.store(out_ptr0 + (x0), {loads})", 1 << 22, in_ptr0="fp32", out_ptr0="fp32")
    findings = found(analyze_text(tmp_path, text), "uncoalesced-access")
    assert [(finding.severity, "columns" in finding.details[0]) for finding in findings] == [
        ("warning", True)
    ] * expected


def scatter(tmp_path, rows, table_rows):
    body = "x1 = xindex % 768\nx2 = xindex // 768\nrow = tl.load(in_ptr0 + x2)\n"
    body += "tl.atomic_add(out_ptr0 + (x1 + 768*row), tl.load(in_ptr1 + x0))"
    kernel = pointwise("k", body, rows * 768, in_ptr0="i64", in_ptr1="fp32", out_ptr0="fp32")
    inputs = {"at": tensor(rows, dtype="int64"), "x": tensor(rows, 768, dtype="float32")}
    call = (
        f"buf0 = {empty(table_rows, 768, dtype='float32')}\nk.run(at, x, buf0, {rows * 768})\nreturn (buf0, )"
    )
    return found(analyze_text(tmp_path, module_text(call, inputs, [kernel])), "atomic-accumulation")


def test_atomics_warn_where_they_cost_time_and_a_permutation_is_left_alone(tmp_path):
    assert [finding.severity for finding in scatter(tmp_path, 1 << 16, 2)] == ["warning"]
    assert [(finding.severity, finding.cost.time_us) for finding in scatter(tmp_path, 512, 50_000)] == [
        ("note", None)
    ]
    assert scatter(tmp_path, 512, 512) == []


def test_atomics_that_only_cost_determinism_fold_into_one_note():
    (note,) = (each for each in found(analyzed("hf_gpt2"), "atomic-accumulation") if each.severity == "note")
    assert len({place.kernel for place in note.occurrences}) > 1
