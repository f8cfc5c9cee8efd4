import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from kernlint.experiment.verify.result import read_result
from kernlint.model.verification import StoredChange
from kernlint.probe.changes.change import Change
from kernlint.report.html import render_diff, render_verification
from tests.html.pages import diff_of, report_of, verification
from tests.step.support import report_on
from tests.support import ROOT

pytestmark = pytest.mark.browser


def test_a_diff_shows_new_findings_and_matched_kernels_side_by_side(visit):
    old, new = report_of("tall_rmsnorm_8192.no_mix_order"), report_of("tall_rmsnorm_8192")
    diff = diff_of(old, new)
    finding, change = diff.findings["new"][0], diff.kernels[0]
    page = visit(render_diff(diff))
    first = page.locator(".finding").first
    expect(first.locator(".badge").first).to_have_text("new")
    expect(first.locator("h2")).to_have_text(finding.message)
    expect(first.locator("pre").first).to_be_visible()

    page.get_by_role("navigation").get_by_text("Kernels").click()
    row = page.locator(".changes tbody tr").first
    expect(row).to_contain_text("new spill")
    expect(row.locator(".old .name")).to_have_text([kernel.name for kernel in change.old])
    expect(row.locator(".new .name")).to_have_text([kernel.name for kernel in change.new])
    row.locator(".new .name").first.click()
    page.locator("input[name=old]").first.check()
    page.locator("input[name=old]").last.check()
    page.reload()

    # Each side holds the whole of its own kernel, in order.
    for report, summary, cell in (
        (old, change.old[-1], ":first-child"),
        (new, change.new[0], ":nth-last-child(3)"),
    ):
        kernel = report.program[summary.graph].graph.kernel(summary.name)
        lines = kernel.lines[: kernel.source.rstrip("\n").count("\n") + 1]
        expect(page.locator(f".compared tbody .line{cell}")).to_have_text([*map(str, lines)])
    expect(page.locator(".compared tr", has_text="@triton.jit").locator(".sign")).to_have_text(["", ""])
    expect(page.locator(".compared tr", has_text="split_size = ").locator(".sign").last).to_have_text("+")


def test_lines_are_aligned_by_their_longest_common_run(visit):
    report = report_of("tall_rmsnorm_8192")
    page = visit(render_diff(diff_of(report, report)))
    expect(page.locator("#findings h1")).to_have_text("No differences")
    rows = page.evaluate("align([...'abcd'], [...'axycd!'])")
    assert rows == [[0, 0, True], [1, 1, False], [-1, 2, False], [2, 3, True], [3, 4, True], [-1, 5, False]]
    assert page.evaluate("align([...'ab'], [])") == [[0, -1, False], [1, -1, False]]


def test_each_remedy_has_its_change_interval_and_verdict(visit):
    page = visit(render_verification(verification()))
    expect(page.locator("#results h1")).to_contain_text("Best: faster")
    expect(page.locator("#best pre")).to_contain_text('options={"triton.mix_order_reduction": False}')
    expect(page.locator("#results .notice")).to_contain_text("changes the results")
    rows = page.locator("[data-quantity=gpu_time_us] tbody tr")
    expected = [
        "baseline.*1000 us",
        r"v1.*best.*800 us.*-20\.0%-20\.\d% to -19\.\d%.*better",
        "v2.*x12.*worse",
        "v3.*changes the results.*no change",
        "v4.*one run, no interval.*inconclusive",
        "v5.*not timed.*crashed",
        "v6.*not timed.*same code",
    ]
    expect(rows).to_contain_text([re.compile(pattern, re.DOTALL) for pattern in expected])
    dot, zero = (rows.nth(1).locator(mark).bounding_box()["x"] for mark in ("circle", ".limit"))
    assert dot < zero
    expect(rows.nth(4).locator(".range")).to_have_count(0)
    expect(page.locator("[data-quantity=peak_bytes] tbody tr").nth(1)).to_contain_text("-50.0%")

    rows.nth(5).get_by_role("link").click()
    page.reload()
    expect(page.locator(".target").get_by_text("Output")).to_be_in_viewport()


def test_a_fix_that_needs_apply_is_shown_as_that_call():
    result = verification()
    change = StoredChange(
        fix=Change(launch_configs={"0123456789abcdef": {"XBLOCK": 2, "num_warps": 8}}).to_document()
    )
    variants = (result.baseline, replace(result.variants[1], change=change))
    assert "kernlint.apply(launch_configs=" in render_verification(replace(result, variants=variants))


def test_a_verification_that_measured_nothing_claims_nothing(visit):
    result = verification()
    crashed = replace(result.variants[5], id="baseline", kind="baseline", change=StoredChange())
    nothing = replace(result, variants=(crashed,), best=None, step=None, gpu_name=None, timed_steps=None)
    page = visit(render_verification(replace(nothing, stopped="interrupt")))
    expect(page.locator("#results")).to_contain_text(re.compile("interrupted.*not timed.*crashed", re.DOTALL))
    expect(page.locator("#results")).not_to_contain_text(re.compile("Best|None|CPU"))


def test_a_recorded_verification_shows_every_variant_with_its_verdict(visit):
    result = read_result(ROOT / "fixtures" / "verify" / "tall_rmsnorm_8192.json")
    page = visit(render_verification(result))
    expect(page.locator("#results h1")).to_have_text(f"Best: {result.best_variant.title}")
    timed = [variant for variant in result.variants[1:] if variant.gpu_time_us]
    verdicts = page.locator("[data-quantity=gpu_time_us] tr:has(circle, .off) td .badge")
    assert timed and verdicts.all_inner_texts() == [variant.time_verdict for variant in timed]


def test_a_diff_of_captures_leads_from_the_step_to_its_lines(visit):
    diff = diff_of(report_on("eager/greedy"), report_on("eager/nucleus"))
    page = visit(render_diff(diff))
    page.get_by_role("link", name="A step", exact=True).click()
    rows = page.get_by_role("region", name="Lines that differ").locator("tbody tr")
    expect(rows).to_have_count(len(diff.by_line))
    expect(rows.first).to_be_visible()
    expect(rows.first).to_contain_text("sort(descending=True)")
