import gzip
import json

import pytest

import kernlint
from kernlint.report.kernel_facts import kernel_facts
from tests.support import dump, trace, truth


def profiled(name, path=None):
    return kernlint.analyze(dump(name), profile=path or trace(name))


@pytest.mark.parametrize(
    "name", ["ce_scaled", "hf_llama", "hf_llama_dynamic", "user_triton", "small_tensors.cured"]
)
def test_times_agree_with_the_recorded_means(name):
    report = profiled(name)
    recorded = {kernel["name"]: kernel["us_per_call"] for kernel in truth(name)["kernels"]}
    assert report.program.profile.unattributed_us == 0
    assert report.program.profile.total_us == pytest.approx(3000 * truth(name)["gpu_busy_ms"], rel=0.01)
    for analysis in report.analyses:
        assert analysis.calls == 3
        for kernel in analysis.graph.kernels:
            if recorded.get(kernel.name):
                assert kernel_facts(analysis, kernel).measured_us == pytest.approx(
                    recorded[kernel.name], rel=0.1, abs=1
                )


def test_graphs_whose_kernels_share_a_name_are_told_apart():
    analyses = profiled("recompiles").analyses
    assert len({analysis.graph.kernels[0].name for analysis in analyses}) == 1
    assert [a.traced(a.graph.kernels[0]).grid[0] for a in analyses] == [500, 600, 700, 800, 900, 1000]


def test_a_trace_gives_the_card_the_config_and_the_registers():
    analysis = profiled("tall_rmsnorm_8192").analyses[1]
    kernel = analysis.graph.kernels[0]
    assert not analysis.card.assumed
    assert [(f.chosen, f.registers, f.evidence) for f in analysis.configs(kernel)] == [(True, 32, "measured")]
    assert kernel_facts(analysis, kernel).bandwidth_share == pytest.approx(0.042, abs=0.002)


def test_work_between_graphs_is_outside_generated_code():
    profile = profiled("norm_outside").program.profile
    assert [(work.calls, work.inside_graph) for work in profile.other] == [(3, False)] * 3
    assert profile.generated_us / profile.total_us == pytest.approx(0.36, abs=0.02)


def test_a_trace_of_another_program_is_pointed_out():
    assert any("same program" in note for note in profiled("rotary_trig", trace("tf32")).assumptions)


def test_a_trace_that_starts_in_the_middle_of_a_graph(tmp_path):
    document = json.loads(gzip.decompress(trace("ce_scaled").read_bytes()))
    kernels = sorted((e for e in document["traceEvents"] if e.get("cat") == "kernel"), key=lambda e: e["ts"])
    (tmp_path / "cut.json").write_text(json.dumps(kernels[3:]), encoding="utf-16")
    assert [analysis.calls for analysis in profiled("ce_scaled", tmp_path / "cut.json").analyses] == [2, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a whole"),
        ('{"traceEvents": [', "not a whole"),
        ("{}", "no traceEvents"),
        ('[{"cat": "cpu_op"}]', "no GPU kernels"),
        ("[" * 100_000, "not a whole"),
    ],
    ids=range(5),
)
def test_a_bad_trace_is_a_clear_error(tmp_path, text, cause):
    (tmp_path / "trace.json").write_text(text)
    with pytest.raises(kernlint.KernlintError, match=cause):
        profiled("tf32", tmp_path / "trace.json")
