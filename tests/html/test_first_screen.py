"""What a reader sees without scrolling, on a laptop, on a phone and on paper."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from kernlint.model.finding import Remedy
from kernlint.model.source import Location, Skipped
from kernlint.remedy.recommend import recommend
from kernlint.report.html import render_diff, render_report
from kernlint.text import format_time
from tests.html.pages import CONTRAST, LAPTOP, PHONE, column, diff_of, page_of, report_of

pytestmark = pytest.mark.browser

SPILL = "tall_rmsnorm_8192"
DECODER = "decoder_recurrent"


@pytest.mark.parametrize("traced", [False, True])
def test_it_opens_with_the_split_and_the_kernel_with_most_to_gain(visit, traced):
    program = report_of(SPILL, traced).program
    gain = program.gains[0]
    page = visit(page_of(SPILL, traced))
    expect(page.locator(".step-time h2")).to_contain_text(format_time(program.step.wall_us))
    expect(page.locator(".step-time h2")).to_contain_text("measured" if traced else "estimated")
    for kind in ("matmul", "attention", "convolution", "generated kernels", "communication", "the host"):
        expect(page.locator(".step-time .legend").get_by_text(kind)).to_be_in_viewport()
    widths = page.locator(".split rect").evaluate_all("all => all.map(each => each.width.baseVal.value)")
    assert widths[0] / sum(widths) == pytest.approx(
        program.step.by_kind["generated"] / program.step.wall_us, abs=0.01
    )
    row = page.locator(".gains tbody tr").first
    expect(row).to_be_in_viewport(ratio=1)
    for text in (format_time(gain.us), format_time(gain.roofline_us), gain.limited_by):
        expect(row).to_contain_text(text)
    row.get_by_role("link").click()
    expect(page.locator("#kernel h1")).to_have_text(gain.kernel.name)
    expect(page.locator("#limit")).to_contain_text(f"Limited by {gain.limited_by}: {gain.reason}")


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE])
def test_the_combined_fix_is_there_with_its_total(visit, viewport):
    report = report_of(DECODER, True)
    plan = recommend([finding for finding in report.findings if finding.reaches("warning")], report.program)
    page = visit(page_of(DECODER, True), viewport=viewport)
    expect(page.locator("#together h2")).to_be_in_viewport()
    expect(page.locator("#together h2")).to_contain_text(f"{format_time(plan.total.time_us)} a step")


def test_an_incomplete_report_says_so_first_and_why(visit):
    loss = Skipped(Location("a.log", 9), "it ends inside a kernel", "code")
    page = visit(render_report(replace(report_of(SPILL), findings=(), skipped=(loss,))))
    expect(page.locator("#findings h1")).to_contain_text(re.compile("^\\s*Incomplete"))
    expect(page.locator("#gaps").get_by_text(loss.reason)).to_be_in_viewport()


def test_a_kernel_that_spills_nearly_everything_is_the_worst_row(visit):
    page = visit(page_of(SPILL, True), "kernels")
    row = page.locator("#kernels tbody tr.bad")
    expect(row).to_contain_text(re.compile("compiler gave up.*spills.*only 32 kept", re.DOTALL))
    expect(row).not_to_contain_text("32 of 255")
    at = row.evaluate("row => row.sectionRowIndex")
    registers, occupancy = (column(page, "#kernels", key) for key in ("registers", "occupancy"))
    assert (registers[at], occupancy[at]) == (max(registers), min(occupancy))
    row.locator(".name").click()
    expect(page.locator("#kernel .notice")).to_contain_text("keeps 32 registers and spills the rest")


def test_a_source_fix_is_copied_as_its_rule_gives_it(visit):
    report = report_of("moe_combine_bmm")
    [finding] = [each for each in report.findings if each.rule == "thin-matmul"]
    page = visit(render_report(replace(report, findings=(finding,))))
    page.get_by_text("other remedies").click()
    page.locator(".remedy", has_text="a.mT").get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "(a.mT * b).sum(1)"


def test_a_remedy_in_words_alone_has_nothing_to_copy(visit):
    report = report_of(SPILL)
    finding = replace(
        report.findings[0], remedies=(Remedy("source", "drop the .contiguous()"),), not_remedies=()
    )
    page = visit(render_report(replace(report, findings=(finding,))))
    expect(page.locator(".remedy")).to_have_text("Fix drop the .contiguous()")


def test_no_code_is_cut_off(visit):
    page = visit(page_of("decoder_recurrent"))
    assert page.locator("#together pre").inner_text().count("\n") > 3
    hidden = "pre => pre.scrollHeight > pre.clientHeight || pre.scrollWidth > pre.clientWidth"
    assert not any(each.evaluate(hidden) for each in page.locator(".snippet pre:visible").all())


@pytest.mark.parametrize("switched", [False, True])
def test_the_dark_theme_prints_dark_on_white(visit, switched):
    page = visit(page_of(SPILL), color_scheme="light" if switched else "dark")
    if switched:
        page.get_by_role("button", name="dark theme").click()
        page.evaluate("sessionStorage.clear()")
    page.emulate_media(media="print")
    contrast, is_light = page.evaluate(CONTRAST)
    assert contrast >= 4.5 and is_light


def test_a_printed_table_keeps_its_header_and_fits_the_paper(visit):
    page = visit(page_of(DECODER, True), "kernels", viewport={"width": 720, "height": 1000})
    page.emulate_media(media="print")
    expect(page.locator("#kernels [data-key=occupancy] button")).to_be_in_viewport(ratio=1)


def test_a_phone_shows_both_sides_of_a_diff(visit):
    diff = diff_of(report_of(f"{SPILL}.no_mix_order"), report_of(SPILL))
    page = visit(render_diff(diff), "kernels", viewport=PHONE)
    for side in ("old", "new"):
        expect(page.locator(f".changes .{side} .name").first).to_be_in_viewport(ratio=1)
    page.locator(".changes tbody th a").first.click()
    for side in ("old", "new"):
        box = page.locator(f".compared td.code.{side}").first.bounding_box()
        assert box["x"] >= 0 and PHONE["width"] / 2 < box["x"] + box["width"] <= PHONE["width"]
