"""The report of `analyze`, used as its reader would."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from kernlint.analysis.registers import live_registers_by_line
from kernlint.report.html import render_report
from kernlint.report.kernel_records import reported_kernel
from kernlint.text import format_bytes
from tests.html.pages import column, go, page_of, report_of
from tests.support import dump_text

pytestmark = pytest.mark.browser

SPILL = "tall_rmsnorm_8192"
DECODER = "decoder_recurrent"


def flagged_kernel(report):
    finding = report.findings[0]
    analysis = report.program[finding.graph]
    return finding, analysis, analysis.graph.kernel(finding.kernel)


def test_the_first_screen_says_what_to_do(visit):
    report = report_of(SPILL)
    page = visit(page_of(SPILL))
    assert page.locator(".finding h2").all_inner_texts() == [finding.message for finding in report.findings]
    first = page.locator(".finding").first
    expect(first.locator("summary .evidence")).to_have_text("estimated")
    for fact in ("H200", "2.11", "Skipped"):
        expect(page.locator("#findings aside").get_by_text(fact).first).to_be_in_viewport()
    button = first.get_by_role("button", name="Copy").first
    expect(button).to_be_in_viewport()
    button.click()
    expect(first.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == first.locator("pre").first.text_content()
    assert "kernlint.apply(" in copied or "torch.compile(" in copied
    compile(copied, "remedy", "exec")


def test_a_finding_leads_to_its_line_and_the_link_survives_a_reload(visit):
    report = report_of(SPILL)
    finding, _, kernel = flagged_kernel(report)
    last = kernel.location_of(kernel.stores[-1].line)
    on_a_store = replace(
        finding, fingerprint="f", occurrences=(replace(finding.occurrences[0], location=last),)
    )
    page = visit(render_report(replace(report, findings=(finding, on_a_store))))

    page.get_by_role("link", name=str(finding.location)).click()
    expect(page.locator("#kernel h1")).to_have_text(kernel.name)
    expect(page.locator(".target")).to_contain_text("in tl.range(0, split_size")
    expect(page.locator(".target")).to_be_in_viewport()
    loop = page.url
    page.go_back()
    page.locator(".finding").first.get_by_role("link", name=kernel.name).click()
    expect(page).to_have_url(loop)
    page.go_back()
    page.get_by_role("link", name=str(last)).click()
    for _ in range(2):
        row = page.locator("tr.target")
        expect(row).to_be_in_viewport()
        expect(row.locator("th")).to_have_text(str(last.line))
        code = row.locator(".code").text_content()
        assert "tl.store" in code and dump_text(SPILL).split("\n")[last.line - 1].endswith(code)
        expect(page.locator("tr.target + tr")).to_contain_text(finding.message)
        page.reload()


def test_a_deep_link_opens_a_folded_finding_and_a_stale_one_says_so(visit):
    note = report_of(DECODER, True).findings[-1]
    page = visit(page_of(DECODER, True), f"finding/{note.fingerprint}")
    assert note.severity == "note"
    expect(page.locator(".finding.target h2")).to_have_text(note.message)
    expect(page.locator(".finding.target .where").first).to_be_in_viewport()
    for stale in ("kernel/g9/gone", "finding/0", "memory/g1/nothing", "memory/g9", "%E0%A4%A", "theme"):
        go(page, stale)
        expect(page.get_by_role("alert")).to_be_visible()
        expect(page.locator("#findings")).to_be_visible()
    go(page, "memory/g1?step=99999")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#alive h2")).to_contain_text("at the peak")


def test_the_kernel_table_sorts_filters_and_searches(visit):
    report = report_of(DECODER, True)
    every = [(analysis, kernel) for analysis in report.analyses for kernel in analysis.graph.kernels]
    moved = [reported_kernel(*pair).bytes_moved for pair in every]
    page = visit(page_of(DECODER, True), "kernels")
    names = page.locator("#kernels tbody .name")

    for expected in (sorted(moved, reverse=True), sorted(moved), moved, sorted(moved, reverse=True)):
        page.get_by_role("button", name="Moves").click()
        assert column(page, "#kernels", "bytes") == expected

    page.locator("#kernels select[name=kind]").select_option("mix_order")
    assert set(names.all_inner_texts()) == {kernel.name for _, kernel in every if kernel.kind == "mix_order"}
    page.locator("#kernels h1").click()
    page.keyboard.press("/")
    page.keyboard.type("ATEN.select")
    found = {k.name for _, k in every if k.kind == "mix_order" and "aten.select" in " ".join(k.source_ops)}
    shown = names.all_inner_texts()
    assert found and set(shown) == found

    page.reload()
    expect(names).to_have_text(shown)
    expect(page.locator("#kernels [data-key=bytes]")).to_have_attribute("aria-sort", "descending")
    page.locator("#kernels input").fill("no such kernel")
    expect(page.locator("#kernels .pager")).to_contain_text(f"0 of {len(every)} kernels match")


def test_back_returns_to_the_same_spot_of_the_table(visit):
    page = visit(page_of(DECODER, True), "kernels")
    last = page.locator("#kernels tbody .name").last
    name = last.inner_text()
    last.click()
    expect(page.locator("#kernel h1")).to_have_text(name)
    expect(page.locator("#kernel h1")).to_be_in_viewport()
    page.go_back()
    expect(last).to_be_in_viewport()


def test_a_kernel_shows_its_loads_registers_configs_ops_and_launches(visit):
    finding, analysis, kernel = flagged_kernel(report_of(DECODER, True))
    config = reported_kernel(analysis, kernel).likely.config
    page = visit(page_of(DECODER, True), f"kernel/{finding.graph}/{kernel.name}")

    expect(page.locator(".listing tr.loads .memory")).to_have_text(["tl.load"] * kernel.rsplit_loop_loads)
    expect(page.locator(".listing tr.loads .mark")).to_have_text(["load"] * kernel.rsplit_loop_loads)
    margin = page.locator(".listing tr[data-line] .live")

    def shown():
        return {index: int(text) for index, text in enumerate(margin.all_text_contents()) if text}

    assert shown() and shown() == live_registers_by_line(kernel, config)
    assert page.locator(".live.over").count() == sum(count > 255 for count in shown().values())
    configs = page.get_by_role("region", name="Launch configs").locator("tbody tr")
    expect(configs.first).to_contain_text(re.compile(r"XBLOCK=4, 2 warps.*ran.*12%.*spills"))
    configs.nth(1).get_by_role("radio").check()
    page.reload()
    assert shown() == live_registers_by_line(kernel, next(r.config for r in finding.remedies if r.config))

    expect(page.locator(".chips li")).to_have_text(list(kernel.source_ops))
    (launch,) = analysis.launches_of(kernel).values()
    expect(page.locator(".launch summary")).to_contain_text(f"Line {launch.location.line}")
    expect(page.locator(".launch .tensors li")).to_have_count(len(launch.tensors))
    while page.locator(".unfold").count():
        page.locator(".unfold").first.click()
    assert page.locator(".listing .code").all_text_contents() == kernel.source.rstrip("\n").split("\n")


def test_kernels_over_their_budget_come_first_and_lie_past_the_line(visit):
    report = report_of(SPILL)
    page = visit(page_of(SPILL), "registers")
    rows = page.locator("#registers tbody tr")
    expect(rows).to_have_count(sum(len(graph.kernels) for graph in report.graphs))
    expect(rows.first).to_contain_text(re.compile(f"{report.findings[0].kernel}.*spills", re.DOTALL))
    expect(rows.last).to_contain_text("fits")

    def position(row, mark):
        return row.locator(mark).evaluate("mark => mark.x2.baseVal.value")

    assert position(rows.first, ".range") > position(rows.first, ".limit")
    assert position(rows.last, ".range") < position(rows.last, ".limit")


def test_a_buffer_at_the_peak_leads_to_its_writer_and_readers(visit):
    analysis = report_of("ce_scaled").analyses[0]
    graph, memory = analysis.graph, analysis.memory
    alive = memory.alive_at(memory.peak_step)
    page = visit(page_of("ce_scaled"), "memory")
    expect(page.locator(".timeline .peak")).to_have_text(f"peak {format_bytes(memory.peak_bytes)}")
    page.locator("#alive").get_by_role("button", name="Show all").click()
    assert column(page, "#alive", "size") == [life.bytes for life in alive]
    expect(page.locator("#alive tbody tr").first).to_contain_text("materialized-fp32")

    buffer = alive[1].buffer
    page.locator("#alive tbody .name").nth(1).click()
    expect(page.locator("#alive [aria-current] .name")).to_have_text(graph.buffers[buffer].name)
    expect(page.locator("#alive tbody tr")).to_have_count(len(alive))
    page.reload()
    expect(page.locator("#chosen-buffer h2")).to_have_text(graph.buffers[buffer].name)
    expect(page.locator("#chosen-buffer")).to_contain_text("and at the peak")
    flow = analysis.dataflow
    for label, steps in (("Written by", flow.writers(buffer)), ("Read by", flow.readers(buffer))):
        lines = [re.compile(f"line {graph.actions[index].location.line}$") for index in steps]
        expect(page.locator(f"[data-steps='{label}'] small")).to_have_text(lines)
    reader = page.locator("[data-steps='Read by'] a.name").first
    name = reader.inner_text()
    reader.click()
    expect(page.locator("#kernel h1")).to_have_text(name)


def test_the_timeline_follows_the_pointer_and_the_keyboard(visit):
    page = visit(page_of("ce_scaled"), "memory")
    page.locator(".timeline").click(position={"x": 2, "y": 50})
    expect(page.locator("#alive h2")).to_contain_text("step 1:")
    page.get_by_role("slider").press("ArrowRight")
    expect(page).to_have_url(re.compile(r"\?step=2$"))
    page.reload()
    expect(page.locator("#chosen-step h2")).to_contain_text("Step 2 of")
    page.locator("#graph-choice").select_option("memory/g2")
    peak = report_of("ce_scaled").analyses[1].memory.peak_bytes
    expect(page.locator(".timeline .peak")).to_have_text(f"peak {format_bytes(peak)}")
    counts = [0, 1, 1023, 1024, 102348, 102400, 1536 << 20, 3277324288, 5 << 40, 1 << 55, None]
    assert page.evaluate("counts => counts.map(formatBytes)", counts) == [*map(format_bytes, counts)]


def test_a_trace_puts_time_against_bytes_beside_the_bandwidth(visit):
    finding, analysis, kernel = flagged_kernel(report_of(DECODER, True))
    facts = reported_kernel(analysis, kernel)
    page = visit(page_of(DECODER, True), "time")
    expect(page.locator("#time .legend")).to_contain_text("h200 peak, 4.8 TB/s")
    mark = page.locator(f".frame a[href$='/{kernel.name}']")
    x, y = mark.locator("svg").evaluate("mark => [mark.x.baseVal.value, mark.y.baseVal.value]")

    def height(line):
        return page.locator(f"#time .frame .{line}").evaluate(
            "(line, x) => line.getPointAtLength(line.getTotalLength() * x / line.x2.baseVal.value).y",
            x,
        )

    # The two lines are a factor of ten apart.
    slowdown = 10 ** ((height("limit") - y) / (height("limit") - height("guide")))
    assert slowdown == pytest.approx(facts.measured_us / facts.floor_us, rel=0.02)
    mark.locator("path").click()
    expect(page.locator("#kernel h1")).to_have_text(kernel.name)


def test_findings_are_readable_without_javascript(visit):
    finding = report_of(SPILL).findings[0]
    page = visit(page_of(SPILL), javascript=False)
    first = page.locator(".finding").first
    for text in (finding.message, finding.details[0], finding.remedies[0].summary):
        expect(first.get_by_text(text).first).to_be_visible()
    expect(first.locator("pre").first).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)
    first.get_by_role("link", name=finding.kernel).first.click()
    expect(page.locator("tr:target")).to_be_in_viewport()


def test_the_keyboard_alone_reaches_a_kernel(visit):
    page = visit(page_of(SPILL))
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Skip to the content")).to_be_focused()
    for key in ("Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#kernel h1")).to_have_text(report_of(SPILL).findings[0].kernel)
    expect(page.locator("#kernel h1")).to_be_focused()
