"""What every format opens with: whether the run was complete, and where a step's time goes."""

import functools
import json
import re
from dataclasses import replace

import pytest

import kernlint
from kernlint.analysis.program import ProgramAnalysis
from kernlint.model.finding import Remedy
from kernlint.model.source import Location, Skipped
from kernlint.probe.changes.change import Change
from kernlint.project.merge import merge_reports
from kernlint.report.html import render_report
from kernlint.report.json_report import render_json
from kernlint.report.kernel_table import render_kernel, render_kernels
from kernlint.report.markdown import render_markdown
from kernlint.report.sarif import render_sarif
from kernlint.report.terminal import render_text
from kernlint.text import format_bytes, format_time
from tests.support import analyzed, dump, trace

SPILL = "tall_rmsnorm_8192"
TEXTS = [render_text, render_markdown]


def as_json(report):
    return json.loads(render_json(report))


@functools.cache
def traced(name):
    return kernlint.analyze(dump(name), profile=trace(name))


def with_graphs(report, graphs, card):
    return replace(report, program=ProgramAnalysis(graphs, {graph.id: card for graph in graphs}), findings=())


@pytest.mark.parametrize("render", TEXTS)
def test_the_split_and_the_gains_come_before_the_findings(render):
    opening = render(traced(SPILL)).partition("mix-order-overfusion")[0]
    assert re.search(r"A step takes 3\d(\.\d)? ms \(measured", opening)
    assert re.search(r"generated kernels\W+35 ms", opening)
    assert re.search(r"32\.5 ms\W+93%\W+1\W+33\.9 ms\W+1\.43 ms\W+\w+\W+g2, line 249", opening)
    for kind in ("matmul", "attention", "convolution", "communication", "waiting for the host"):
        assert kind in opening


def test_the_terminals_opening_fits_a_screen():
    opening = render_text(analyzed("ce_scaled")).partition("warning[")[0]
    assert "(estimated" in opening and opening.count("\n") <= 24


def test_json_predictions_owe_nothing_to_a_trace():
    plain, measured = as_json(analyzed(SPILL)), as_json(traced(SPILL))

    def predictions(document):
        return [(g["predicted_us"], [k["predicted_us"] for k in g["kernels"]]) for g in document["graphs"]]

    assert predictions(plain) == predictions(measured)
    for document, evidence in ((plain, "estimated"), (measured, "measured")):
        step, first = document["step_time"], document["most_to_gain"][0]
        assert sum(step["split_us"].values()) == pytest.approx(step["total_us"], abs=0.1)
        assert (document["complete"], step["evidence"], first["evidence"]) == (True, evidence, evidence)
        assert first["gain_us"] == pytest.approx(first["time_us"] - first["floor_us"], abs=0.1)
    assert plain["step_time"]["gpu_us"] == pytest.approx(sum(time for time, _ in predictions(plain)), abs=0.1)


def test_several_programs_are_not_added_into_one_step():
    reports = {name: analyzed(name) for name in (SPILL, "ce_scaled")}
    merged = merge_reports(reports)
    document = as_json(merged)
    assert document["step_time"] is None
    assert [each["step_time"] for each in document["programs"]] == [
        as_json(report)["step_time"] for report in reports.values()
    ]
    for text in (render_text(merged), render_report(merged)):
        for name, report in reports.items():
            assert re.search(f"{name}.* {format_time(report.program.step.wall_us)}", text)


def test_without_a_card_no_time_is_shown():
    report = with_graphs(analyzed(SPILL), analyzed(SPILL).graphs, None)
    document, text = as_json(report), render_text(report)
    assert (document["step_time"], document["most_to_gain"]) == (None, [])
    kernel = document["graphs"][1]["kernels"][0]
    assert document["graphs"][1]["predicted_us"] is kernel["predicted_us"] is kernel["limited_by"] is None
    assert "A step's time is unknown" in text and not re.search(r"\d [um]s", text)


@pytest.mark.parametrize("loss", ["code", "lines", "rule", "capture", "program", None])
def test_every_format_says_first_that_it_is_incomplete(loss):
    report = replace(analyzed(SPILL), skipped=(Skipped(Location("a.log", 3), "the reason", loss),))
    for text in (*(render(report) for render in TEXTS), render_kernels(report)):
        assert ("incomplete" in text.splitlines()[0]) == bool(loss)
        assert "the reason" in text
    (invocation,) = json.loads(render_sarif(report))["runs"][0]["invocations"]
    levels = {notice["level"] for notice in invocation["toolExecutionNotifications"]}
    assert as_json(report)["complete"] == invocation["executionSuccessful"] == (not loss)
    assert ("error" in levels) == bool(loss)


def test_a_peak_that_leaves_a_buffer_out_is_marked_as_a_lower_bound():
    report = analyzed(SPILL)
    graph = report.graphs[0]
    buffers = (replace(graph.buffers[0], shape=None, bytes=None), *graph.buffers[1:])
    report = with_graphs(report, [replace(graph, buffers=buffers)], report.analyses[0].card)
    (entry,) = as_json(report)["graphs"]
    assert (
        entry["peak_is_lower_bound"]
        and 0 < entry["peak_bytes"] < analyzed(SPILL).analyses[0].memory.peak_bytes
    )
    for text in (render_text(report), render_report(report)):
        assert f"{format_bytes(entry['peak_bytes'])} or more" in text
    assert as_json(analyzed(SPILL))["graphs"][0]["peak_is_lower_bound"] is False


def test_a_lowering_is_spelt_out_with_its_condition_wherever_remedies_are():
    report = analyzed(SPILL)
    remedy = Remedy("lowering", "store it", Change(store="gather"), caveat="It costs memory.")
    report = replace(report, findings=(replace(report.findings[0], remedies=(remedy,)),))
    (entry,) = as_json(report)["findings"][0]["remedies"]
    assert (entry["kind"], entry["lowering"]) == ("lowering", {"aten": [], "store": ["gather"]})
    for text in (*(render(report) for render in TEXTS), render_sarif(report), render_report(report)):
        assert re.search(r"kernlint\.apply\(store=\W*(#34;)?gather", text) and remedy.caveat in text


def test_the_kernel_table_gives_the_prediction_and_says_why_registers_are_few():
    report = traced(SPILL)
    analysis = report.analyses[1]
    kernel = analysis.graph.kernels[0]
    (time,) = analysis.kernel_times(kernel)
    for text in (render_kernels(report), render_kernel(analysis, kernel)):
        assert re.search(f"{format_time(time.predicted_us)}.*{time.limited_by}", text)
        assert "keeps 32 registers and spills the rest" in text
    assert "spills the rest" not in render_kernels(analyzed(SPILL))
