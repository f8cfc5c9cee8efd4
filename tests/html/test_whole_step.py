"""One capture with no GPU, in every format: its modules, lines, memory and what runs beside its graphs."""

import json
import re

import pytest
from playwright.sync_api import expect

from kernlint.report.html import render_report
from kernlint.report.json_report import render_json
from kernlint.report.markdown import render_markdown
from kernlint.report.sarif import render_sarif
from kernlint.report.terminal import render_text
from kernlint.text import format_bytes, format_time
from tests.html.pages import PHONE, walk
from tests.step.support import report_on

WEIGHT = 4 << 20


@pytest.fixture
def report():
    return report_on("training")


def test_the_terminal_and_markdown_speak_of_modules_lines_and_what_runs_beside_them(report):
    peak = format_bytes(report.program.whole_step.memory.peak_bytes)
    for text in (render_text(report), render_markdown(report).replace("\\", "")):
        for expected in (
            f"the process peaks at {peak} on a card of 79.2 GiB",
            "weights 12 MiB",
            "optimizer state 24 MiB",
            r"Net\.blocks\.\*\.project",
            r"training\.py:\d+.*x = self\.project\(x\)",
            r"aten\.\w+.*(forward|backward).*training\.py:\d+",
            r"4 MiB.*allreduce.*training\.py:\d+",
            r"Compile time\W+g\d",
            r"assumed\W+this is rank 0 of 2",
        ):
            assert re.search(expected, text), expected


def test_the_json_adds_up_and_names_buffers(report):
    document = json.loads(render_json(report))
    whole = document["whole_step"]
    memory = whole["memory"]
    assert sum(memory["at_peak"].values()) == memory["peak_bytes"]
    for tree in (whole["by_module"], whole["by_line"]):
        assert sum(part["memory_bytes"] for part in tree["children"]) == memory["peak_bytes"]
        assert tree["time_us"] == pytest.approx(sum(whole["time_us"].values()), abs=0.1)
    assert [(each["bytes"], each["overlaps"]) for each in whole["collectives"]] == [(WEIGHT, False)]
    assert all(graph["compile_seconds"] > 0 for graph in document["graphs"])
    named = [buffer["known_as"] for buffer in document["graphs"][0]["buffers"] if buffer["known_as"]]
    assert any((each["parameter"] or "").endswith("project.weight") for each in named)


@pytest.mark.browser
def test_the_tree_unfolds_down_to_a_line_and_stays_so(visit, report):
    whole = report.program.whole_step
    page = visit(render_report(report))
    page.get_by_role("link", name="Whole step").click()
    expect(page.locator("#step h1")).to_contain_text(format_bytes(whole.memory.peak_bytes))
    expect(page.locator("#step .legend")).to_contain_text("optimizer state 24 MiB")
    part, fold = whole.by_module, page.locator("#by-module")
    for name in ("Net", "blocks", "1", "project"):
        part = next(child for child in part.children if child.name == name)
        fold = fold.locator("> details").filter(has=page.locator(f"> summary .path:text-is('{name}')"))
        if not fold.evaluate("fold => fold.open"):
            fold.locator("> summary").click()
    page.reload()
    expect(fold.locator("> summary")).to_contain_text(format_time(part.time_us))
    expect(fold.get_by_text("x = self.project(x)")).to_be_visible()
    expect(page.locator("#by-line")).to_contain_text("optimizer.step()")
    views = walk(visit(render_report(report), viewport=PHONE), 40)
    assert "allreduce" in views["#step"] and any(
        "project.weight" in text for at, text in views.items() if "#memory" in at
    )


def every_part(part):
    return [part, *(inner for child in part.children for inner in every_part(child))]


@pytest.mark.parametrize("name", ["training", "periodic", "overlapped", "block_by_block"])
def test_each_row_of_the_trees_is_the_sum_of_those_under_it(name):
    whole = report_on(name).program.whole_step
    assert (whole.by_module.time_us, whole.by_module.memory_bytes) == (
        pytest.approx(whole.gpu_us),
        whole.peak_bytes,
    )
    for part in (*every_part(whole.by_module), *every_part(whole.by_line)):
        under = [(each.time_us, each.memory_bytes) for each in part.children] or [i[1:] for i in part.items]
        assert [*map(sum, zip(*under, strict=True))] == [pytest.approx(part.time_us), part.memory_bytes]


@pytest.mark.browser
def test_a_module_leads_to_its_kernels_and_buffers(visit, report):
    page = visit(render_report(report), "step")
    page.locator("#by-module details").evaluate_all("all => all.forEach(each => each.open = true)")
    module = page.locator("#by-module details:has(> summary .path:text-is('2'))")
    kernel = module.locator(".item:has(small:text-is('kernel')) a").first
    name = kernel.get_attribute("title")
    kernel.click()
    expect(page.locator("#kernel h1")).to_have_text(name)
    page.go_back()
    module.locator(".item:has(small:text-is('tensor')) a:text-is('mm')").click()
    expect(page.locator("#chosen-buffer")).to_contain_text("project")


@pytest.mark.browser
def test_every_format_shows_phases_flops_and_why_the_peak_is_a_lower_bound(visit):
    report = report_on("periodic")
    step, views = report.program.whole_step, walk(visit(render_report(report)), 40)
    for text in (render_text(report), render_markdown(report), views["#findings"], views["#step"]):
        assert re.search(rf"evaluation\W+1 step in 20\W.*{format_bytes(step.peak_bytes)}", text, re.DOTALL)
        for expected in ("46 watched steps", "1.62 TFLOP", f"MFU of {step.mfu:.0%}", "still growing"):
            assert expected in text


def test_every_format_says_that_collectives_were_not_measured():
    report = report_on("overlapped")
    exposed = format_time(report.program.step.by_kind["communication"])
    for text in (render_text(report), render_markdown(report), render_report(report)):
        assert re.search(f"{exposed} of .* is exposed.*no measurement behind them", text)


@pytest.mark.browser
def test_a_program_that_compiled_nothing_has_its_step_and_its_finding(visit):
    report = report_on("graph_break_in_loop")
    (finding,) = report.findings
    assert not report.graphs and json.loads(render_json(report))["step_time"]["split_us"]["other"] > 0
    page = walk(visit(render_report(report)))["#findings"]
    for text in (render_text(report), render_markdown(report), page):
        assert "A step takes" in text and str(finding.occurrences[0].user_line) in text
    assert "graph_break_in_loop.py" in render_sarif(report)


@pytest.mark.browser
def test_a_kernel_is_found_by_each_of_its_lines(visit, report):
    lines = {
        kernel.name: graph.run.user_lines[kernel.name] for graph in report.graphs for kernel in graph.kernels
    }
    name = max(lines, key=lambda name: len(lines[name]))
    page = visit(render_report(report), "kernels")
    assert len(lines[name]) > 1
    for line in lines[name]:
        page.locator("#kernels input[type=search]").fill(line.brief)
        expect(page.locator(f"#kernels tbody a.name[title={name}]").first).to_be_visible()


@pytest.mark.browser
def test_the_page_has_a_view_of_the_rewritten_sites(visit):
    page = visit(render_report(report_on("rewritten")))
    page.get_by_role("link", name="Rewrites").click()
    expect(page.locator("#rewrites h1")).to_have_text("3 of 4 sites were rewritten")
    expect(page.locator("#rewrites tbody tr")).to_have_count(3)
