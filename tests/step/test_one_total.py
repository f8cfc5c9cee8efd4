"""The report, `diff`, budgets and grading read one step, and so agree."""

import json
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner

import kernlint
from kernlint.analysis.cards import find_card
from kernlint.analysis.cost.model import CostModel
from kernlint.cli import main
from kernlint.engine.grading import matters
from kernlint.model.finding import Cost
from kernlint.model.graph import Call, Tensor
from kernlint.model.source import Location
from kernlint.project.merge import merge_reports
from tests.step.support import captured, report_on
from tests.support import analyzed, dump, trace

CAPTURES = ["block_by_block", "block_by_block.real", "training", "scheduled_lr", "eager_loop", "item_breaks"]
LOGS = ["ce_scaled", "bert_serve", "recompiles"]


def run(*args):
    return CliRunner().invoke(main, [*map(str, args), "--no-config"], catch_exceptions=False).stdout


def as_json(*args):
    return json.loads(run(*args, "--format", "json"))


def budget_values(source):
    options = {"over-budget": dict.fromkeys(("peak-memory", "process-memory", "launches"), 0)}
    findings = kernlint.analyze(source, select=["over-budget"], options=options).findings
    return {finding.data["budget"]: finding.data["value"] for finding in findings}


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_has_one_time_and_one_peak(name):
    source = captured(name)
    report, totals = as_json("analyze", source), as_json("diff", source, source)["new"]["totals"]
    whole, budgets = report["whole_step"], budget_values(source)
    times = (
        totals["predicted_us"],
        sum(whole["time_us"].values()),
        whole["by_module"]["time_us"],
        whole["by_line"]["time_us"],
    )
    assert times == pytest.approx([report["step_time"]["gpu_us"]] * 4, abs=0.02)
    assert whole["memory"]["peak_bytes"] == totals["peak_bytes"] == budgets["process-memory"]
    assert totals["launches"] + totals["library_calls"] == budgets.get("launches", 0)
    peaks = [step["peak_bytes"]["low"] for step in report["steps"]] + [
        g["peak_bytes"] for g in report["graphs"]
    ]
    assert budgets.get("peak-memory") == max(peaks, default=None)


@pytest.mark.parametrize("name", LOGS)
def test_a_log_has_one_time_and_one_peak(name):
    source = dump(name)
    report, totals = as_json("analyze", source), as_json("diff", source, source)["new"]["totals"]
    budgets = budget_values(source)
    assert totals["predicted_us"] == pytest.approx(report["step_time"]["gpu_us"], abs=0.01)
    peaks = [step["peak_bytes"]["low"] for step in report["steps"]] + [
        g["peak_bytes"] for g in report["graphs"]
    ]
    assert max(peaks) == totals["peak_bytes"] == budgets["peak-memory"] == budgets["process-memory"]
    assert totals["launches"] + totals["library_calls"] == budgets["launches"]


def test_a_trace_gives_one_measured_time():
    source, profile = dump("bert_serve"), trace("bert_serve")
    traces = "--old-profile", profile, "--new-profile", profile
    time = as_json("analyze", source, "--profile", profile)["step_time"]
    totals = as_json("diff", source, source, *traces)["new"]["totals"]
    assert (time["evidence"], time["gpu_us"]) == ("measured", round(totals["step_us"], 2))
    assert totals["predicted_us"] == pytest.approx(kernlint.analyze(source, gpu="h100").program.step.gpu_us)


def test_a_step_counts_every_call_and_the_eager_work():
    step = report_on("block_by_block").program.step
    assert [(phase.name, phase.frequency) for phase in step.phases] == [
        ("forward", 1),
        ("backward", 1),
        ("optimizer", 1),
    ]
    in_graphs = sum(48 * analysis.time_us for analysis in step.analyses)
    eager = sum(work.us for _, work in step.all_work() if work.call)
    assert eager > 0.2 * in_graphs and step.gpu_us == pytest.approx(in_graphs + eager)
    assert 0 < step.generated_us < in_graphs and step.peak_bytes > 10 * step.graphs_peak_bytes


def test_graphs_that_only_some_steps_call_have_a_phase_of_their_own():
    step = report_on("training").program.step
    [rare] = [phase for phase in step.phases if phase.frequency != 1]
    assert rare.frequency == pytest.approx(1 / 7) and len(rare.work) == 3


def test_work_has_its_bytes_and_flops():
    step = report_on("eager_loop").program.step
    matmul = next(work for work in step.work if work.call.target == "aten.mm")
    (rows, inner), (_, columns) = (tensor.shape for tensor in matmul.call.reads)
    assert matmul.flops == 2 * rows * inner * columns
    assert matmul.bytes_moved == sum(tensor.bytes for tensor in (*matmul.call.reads, *matmul.call.writes))
    assert any(work.flops is None for work in step.work)
    assert all(work.flops for _, work in analyzed("bert_serve").program.step.all_work())


def test_a_cost_is_graded_against_the_whole_step_also_among_several_programs():
    report = report_on("block_by_block")
    step = report.program.step
    merged = merge_reports({"one": report, "other": analyzed("tall_rmsnorm_8192")})
    for program in (report.program, merged.program):
        for share, expected in ((0.019, False), (0.021, True)):
            costs = Cost(share * step.gpu_us / step.calls("g1")), Cost(memory_bytes=share * step.peak_bytes)
            assert [matters({"g1": cost}, program) for cost in costs] == [expected] * 2


def test_graphs_of_separate_logs_are_graded_apart():
    program = kernlint.analyze(dump("rotary_trig"), dump("tall_rmsnorm_8192")).program
    assert program.step_of("g1").gpu_us == analyzed("rotary_trig").program.step.gpu_us < program.step.gpu_us


def test_diff_says_when_only_one_side_is_a_whole_step():
    sides = dump("ce_scaled"), captured("dit_train")
    assert "the totals of NEW are of a whole captured step" in run("diff", *sides)
    assert [as_json("diff", *sides)[side]["whole_step"] for side in ("old", "new")] == [False, True]


def test_a_lost_graph_leaves_the_totals_of_diff_unknown(tmp_path):
    folder = shutil.copytree(captured("dit_train"), tmp_path / "run")
    next(path for path in folder.glob("graphs/*") if "_backward']" in path.read_text()).unlink()
    totals = as_json("diff", folder, folder)["new"]["totals"]
    assert (totals["predicted_us"], totals["bytes_moved"], totals["peak_is_lower_bound"]) == (
        None,
        None,
        True,
    )
    assert totals["unknown"].keys() == {"predicted_us", "bytes_moved", "peak_bytes"}


def test_the_cost_model_needs_no_graph():
    left, right, result = (Tensor(number, "float32", (4096, 4096), (4096, 1)) for number in range(3))
    call = Call("op", "aten.mm", (left, right), {}, (left, right), (result,), Location("a", 1))
    plain, tf32 = (CostModel(find_card("h100"), precision) for precision in ("highest", "high"))
    assert plain.call(call).us > 3 * tf32.call(call).us
    assert not plain.call(replace(call, target="aten.add", writes=(replace(result, shape=None),))).is_known
