import gzip
import json

import pytest

import kernlint
from kernlint.model.graph import Call
from kernlint.report.kernel_records import reported_kernel
from tests.support import dump, trace, truth


def profiled(name, path=None):
    return kernlint.analyze(dump(name), profile=path or trace(name))


def edited(tmp_path, name, edit):
    """The analysis of a dump with its trace, whose GPU events `edit` has changed."""
    document = json.loads(gzip.decompress(trace(name).read_bytes()))
    on_gpu = (
        event for event in document["traceEvents"] if event.get("cat", "").startswith(("kernel", "gpu_mem"))
    )
    document["traceEvents"] = edit(sorted(on_gpu, key=lambda event: event["ts"]))
    (tmp_path / "trace.json").write_text(json.dumps(document))
    return profiled(name, tmp_path / "trace.json").program


def measured(program):
    return [time.measured_us for analysis in program.analyses for time in analysis.times.values()]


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
                assert reported_kernel(analysis, kernel).measured_us == pytest.approx(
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
    assert reported_kernel(analysis, kernel).bandwidth_share == pytest.approx(0.042, abs=0.002)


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
        (
            json.dumps([{"cat": "kernel", "name": "k", "ts": at, "dur": at // 9} for at in range(10)]),
            "no durations",
        ),
    ],
    ids=range(6),
)
def test_a_bad_trace_is_a_clear_error(tmp_path, text, cause):
    (tmp_path / "trace.json").write_text(text)
    with pytest.raises(kernlint.KernlintError, match=cause):
        profiled("tf32", tmp_path / "trace.json")


@pytest.mark.parametrize(
    ("name", "other"),
    [("tall_rmsnorm_8192", "rmsnorm_8192"), ("rmsnorm_8192", "tall_rmsnorm_8192")],
)
def test_a_trace_of_the_same_kernels_at_other_sizes_is_not_joined(name, other):
    report = profiled(name, trace(other))
    assert set(measured(report.program)) == {None}
    assert report.program.step.evidence == "estimated"
    assert any("same program" in note for note in report.assumptions)


def test_kernels_in_another_order_are_not_joined(tmp_path):
    def reverse(events):
        return [{**event, "ts": other["ts"]} for event, other in zip(events, reversed(events), strict=True)]

    program = edited(tmp_path, "cumprod_backward", reverse)
    assert program.analyses[1].profile.calls == 0
    assert sum(us is not None for us in measured(program)) < len(measured(program)) / 4


def test_a_kernel_that_was_pinned_to_another_config_is_still_joined(tmp_path):
    def halve_one_grid(events):
        name = next(
            e["name"] for e in events if e["name"].startswith("triton_poi") and e["args"]["grid"][0] % 64 == 0
        )
        for event in events:
            if event["name"] == name:
                event["args"]["grid"][0] //= 64
        return events

    assert measured(edited(tmp_path, "ce_scaled", halve_one_grid)) == measured(profiled("ce_scaled").program)


def test_work_on_another_stream_is_not_billed_to_the_graph(tmp_path):
    def add_copies(events):
        copy = {"cat": "gpu_memcpy", "name": "Memcpy HtoD", "dur": 2000, "args": {"device": 0, "stream": 99}}
        return events + [{**copy, "ts": event["ts"] + 1} for event in events]

    plain, busy = profiled("ce_scaled").program, edited(tmp_path, "ce_scaled", add_copies)
    assert measured(busy) == measured(plain)
    assert busy.step.by_kind == pytest.approx(plain.step.by_kind)


def test_the_names_of_a_rocm_trace_match(tmp_path):
    program = edited(
        tmp_path, "rotary_trig", lambda events: [{**e, "name": e["name"] + ".kd"} for e in events]
    )
    assert measured(program) == measured(profiled("rotary_trig").program) != [None]


def test_library_calls_in_a_row_get_their_own_kernels():
    report = profiled("qwen2_prefill")
    (analysis,) = report.analyses
    times = [
        analysis.times[at] for at, action in enumerate(analysis.graph.actions) if isinstance(action, Call)
    ]
    assert all(time.roofline_us < time.measured_us < max(5 * time.roofline_us, 10) for time in times)
    assert report.program.step.gpu_us == pytest.approx(report.program.profile.total_us / 3, rel=0.03)


def test_a_trace_gives_the_split_and_leaves_predictions_alone():
    traced, plain = profiled("bert_serve").program, kernlint.analyze(dump("bert_serve"), gpu="h100").program
    assert traced.step.predicted_us == plain.step.predicted_us
    assert traced.step.gpu_us == pytest.approx(1000 * truth("bert_serve")["gpu_ms"], rel=0.05)
    assert traced.step.generated_us == pytest.approx(1000 * truth("bert_serve")["triton_ms"], rel=0.05)
    assert traced.step.waiting_us > traced.step.gpu_us


def test_a_step_that_keeps_the_gpu_busy_hardly_waits():
    split = profiled("tall_rmsnorm_8192").program.step
    assert split.waiting_us < 0.005 * split.gpu_us


def test_control_characters_in_a_name_do_not_spoil_a_trace(tmp_path):
    text = gzip.decompress(trace("rotary_trig").read_bytes())
    (tmp_path / "trace.json").write_bytes(text.replace(b"cuLaunch", b"cu\x01\n\xffLaunch"))
    assert profiled("rotary_trig", tmp_path / "trace.json").analyses[0].calls == 3


@pytest.mark.parametrize(
    ("name", "other"), [("rmsnorm_16384", "rmsnorm_512"), ("rmsnorm_512", "rmsnorm_16384")]
)
def test_a_trace_of_other_sizes_measures_nothing(name, other):
    assert all(measured(profiled(name).program))
    assert not any(measured(profiled(name, trace(other)).program))
