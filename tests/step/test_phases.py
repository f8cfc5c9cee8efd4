"""Runs whose steps differ. Each test reads a stored capture, and with torch a fresh one too."""

import json
import shutil
from pathlib import Path

import pytest

import kernlint
from kernlint.capturing.programs import capture_without_gpu
from kernlint.report.json_report import render_json
from tests.capture.helpers import marked
from tests.step.support import captured, report_on
from tests.support import torch_python

PROGRAMS = Path(__file__).parent / "programs"
MIB, GIB = 1 << 20, 1 << 30
WIDTH, LENGTHS = 1024, (2048, 4096, 1024, 32768, 2048)
LAYER = 2 * WIDTH * 4 * WIDTH  # the FLOPs of one row in one matmul


@pytest.fixture(scope="module", params=["stored", pytest.param("fresh", marks=pytest.mark.torch)])
def report_of(request, tmp_path_factory):
    reports = {}

    def report(name, **options):
        if request.param == "stored":
            return report_on(name)
        if name not in reports:
            folder = tmp_path_factory.mktemp(name)
            command = ["python", shutil.copy(PROGRAMS / f"{name}.py", folder)]
            done = capture_without_gpu(command, "h100", folder / "run", torch_python("2.16"), **options)
            assert done.faults == ()
            reports[name] = kernlint.analyze(folder / "run")
        return reports[name]

    return report


def line(program, comment):
    return Path(marked(PROGRAMS / f"{program}.py", comment)).name


def phases(report):
    return {phase.name: phase for phase in report.program.whole_step.phase_totals}


def test_each_phase_has_its_frequency_and_the_highest_holds_the_peak(report_of):
    report = report_of("periodic")
    step, found = report.program.whole_step, phases(report)
    regularizer = f"periodic work at {line('periodic', 'regularizer')}"
    expected = {"forward": 2, "backward": 2, "optimizer": 1, regularizer: 0.1, "evaluation": 0.05}
    assert {name: phase.per_step for name, phase in found.items()} == expected
    assert sum(phase.per_step * phase.time_us for phase in found.values()) == pytest.approx(step.gpu_us)
    assert step.memory.peak_phase == "evaluation" and step.peak_bytes == found["evaluation"].peak_bytes
    # Its input and two hidden tensors, beside what is kept.
    assert 18 * GIB < step.peak_bytes < 19 * GIB and found["backward"].peak_bytes < 2 * GIB
    assert (step.steps_watched, step.steps_counted) == (46, 40)
    assert step.by_module.time_us == pytest.approx(step.gpu_us) == step.by_line.time_us


def test_flops_are_the_average_over_lengths_and_phases(report_of):
    step = report_of("periodic").program.whole_step
    rows = 2 * sum(LENGTHS) / len(LENGTHS) + 8192 / 10
    # Training has five matmuls, since the input needs no gradient.
    assert step.flops == pytest.approx(5 * LAYER * rows + 2 * LAYER * (1 << 20) / 20, rel=0.002)
    assert step.mfu == pytest.approx(step.flops / (step.wall_us * 1e-6) / 989e12, rel=0.002)


def test_a_short_call_counts_for_less_than_one_at_the_size_of_the_findings(report_of):
    report = report_of("periodic")
    step, forward = report.program.whole_step, report.graphs[0]
    assert max(forward.example_sizes.values()) == max(LENGTHS) and step.call_count(forward.id) == 2
    assert step.calls(forward.id) == pytest.approx(2 * sum(LENGTHS) / len(LENGTHS) / max(LENGTHS), rel=0.1)


def test_a_failure_after_compilation_has_settled_ends_only_the_watch(report_of):
    report = report_of("periodic")
    assert report.complete
    assert any("AssertionError" in text and line("periodic", "fails") in text for text in report.assumptions)


def test_the_backward_of_a_change_to_a_slice_is_at_its_forward_line(report_of):
    ops = report_of("periodic").program.whole_step.eager_ops
    assert {op.line.brief for op in ops if op.op == "aten.sigmoid_backward"} == {line("periodic", "slice")}


def test_kept_results_are_a_finding_and_make_the_peak_a_lower_bound(report_of):
    report = report_of("periodic")
    [finding] = [each for each in report.findings if each.rule == "growing-memory"]
    assert (finding.severity, finding.data["bytes_per_step"]) == ("warning", 16 * MIB)
    lines = [at.user_line.brief for at in finding.occurrences]
    assert lines == [line("periodic", "made"), line("periodic", "kept")]
    assert "still growing" in report.program.whole_step.memory.why_lower_bound


def test_layers_of_plain_tensors_are_one_step_and_prefill_is_a_phase(report_of):
    report = report_of("generation")
    step, found = report.program.whole_step, phases(report)
    assert step.call_count("g1") == 3 and step.steps_watched == 101
    assert {name: phase.per_step for name, phase in found.items()} == {"decoding": 1, "prefill": 0}
    assert found["prefill"].time_us > 0 and step.memory.peak_phase == "prefill"
    [finding] = [each for each in report.findings if each.rule == "growing-memory"]
    assert (finding.severity, finding.data["bytes_per_step"]) == ("note", 3 * MIB)


def test_only_communication_that_nothing_hides_counts(report_of):
    step = report_of("overlapped", world_size=8).program.whole_step
    hidden = {
        each.line.brief if each.op == "allreduce" else each.op: 1 - each.exposed_us / each.time_us
        for each in step.collectives
    }
    assert hidden == pytest.approx(
        {
            line("overlapped", "blocks"): 0,
            line("overlapped", "hidden"): 1,
            line("overlapped", "at once"): 0,
            "allgather_base": 3 / 4,  # all but the first of each pass
            "reduce_scatter_base": 3 / 4,  # all but the last
        },
        abs=0.01,
    )
    assert step.by_kind["communication"] == pytest.approx(sum(each.exposed_us for each in step.collectives))
    assert step.by_line.time_us == pytest.approx(step.gpu_us)


def edited(name, folder, keep):
    shutil.copytree(captured(name), folder / "run")
    for journal in folder.glob("run/processes/*"):
        records = filter(keep, map(json.loads, journal.read_text().splitlines()))
        journal.write_text("".join(json.dumps(record) + "\n" for record in records))
    return kernlint.analyze(folder / "run")


def test_a_step_that_was_only_outlined_contradicts_the_peak(tmp_path):
    def keep(record):
        return record["record"] != "growth" and not (
            record["record"] == "step" and "1048576" in str(record["ops"])
        )

    memory = edited("periodic", tmp_path, keep).program.whole_step.memory
    assert memory.peak_bytes < 2 * GIB and "only in outline held 18" in memory.why_lower_bound


def test_a_graph_that_needs_more_than_any_watched_step_sets_the_peak(tmp_path):
    def keep(record):
        return record["record"] not in ("growth", "watched") and record.get("number", 1) == 1

    report = edited("periodic", tmp_path, keep)
    memory = json.loads(render_json(report))["whole_step"]["memory"]
    assert memory["peak_bytes"] == max(analysis.memory.peak_bytes for analysis in report.analyses)
    assert not memory["complete"] and "was not watched" in memory["why_lower_bound"]
    assert sum(holder["bytes"] for holder in memory["holders"]) == memory["peak_bytes"]
