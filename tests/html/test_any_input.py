"""Whatever the input holds or lacks, every view draws, and shows it as text."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import kernlint
from kernlint.model.finding import Remedy
from kernlint.model.graph import Launch
from kernlint.model.run import RunFacts, UserLine
from kernlint.model.source import Skipped
from kernlint.probe.changes.change import Change
from kernlint.project.review import Review
from kernlint.report.html import packs, render_diff, render_report, render_verification
from tests.html.pages import (
    CONTRAST,
    PHONE,
    column,
    diff_of,
    go,
    page_of,
    report_of,
    verification,
    walk,
    with_graphs,
)
from tests.support import dump_text

pytestmark = pytest.mark.browser

SPILL = "tall_rmsnorm_8192"
MARKUP = "</script><!--<script><marquee id=\"x\" title='y'>&amp;{{7*7}} 50%?#é\U0001f600"


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    path = tmp_path_factory.mktemp("dump") / f"{MARKUP}.log"
    path.parent.mkdir()
    path.write_text(dump_text(SPILL).replace("rnumel = r0_numel", f"rnumel = r0_numel  # {MARKUP}"), "utf-8")
    report = kernlint.analyze(path)
    user_line = UserLine(MARKUP, 7, MARKUP)
    graphs = [
        replace(
            graph,
            kernels=tuple(replace(k, name=k.name + MARKUP, source_ops=(MARKUP,)) for k in graph.kernels),
            buffers=tuple(replace(buffer, name=MARKUP) for buffer in graph.buffers),
            run=RunFacts(
                user_lines={kernel.name + MARKUP: (user_line,) for kernel in graph.kernels},
                statement_lines={launch.location.line: (user_line,) for launch in graph.launches},
            ),
            steps=tuple(
                replace(s, kernel=s.kernel + MARKUP) if isinstance(s, Launch) else s for s in graph.steps
            ),
        )
        for graph in report.graphs
    ]
    finding = report.findings[0]
    place = replace(finding.occurrences[0], kernel=finding.kernel + MARKUP, user_line=user_line)
    remedy = Remedy("option", MARKUP, Change({"name": MARKUP}), caveat=MARKUP)
    finding = replace(
        finding, message=MARKUP, details=("a\u202eb\x00",), occurrences=(place,), remedies=(remedy,)
    )
    return with_graphs(report, graphs, findings=(finding,), skipped=(Skipped(finding.location, MARKUP),))


@pytest.mark.parametrize("compressed", [False, True])
def test_markup_in_a_dump_shows_literally(visit, marked_up, compressed, monkeypatch):
    if compressed:
        monkeypatch.setattr(packs, "MOST_PLAIN_BYTES", 0)
    finding, html = marked_up.findings[0], render_report(marked_up)
    assert ("rnumel = r0_numel" in html) != compressed
    page = visit(html)
    expect(page.locator(".finding h2")).to_have_text(MARKUP)
    expect(page.locator(".finding .reasons").first).to_have_text(r"a\u202eb\x00")
    expect(page.locator("#skipped")).to_contain_text(f"{finding.location} {MARKUP}")
    page.get_by_role("link", name=finding.kernel).first.click()
    page.reload()
    expect(page.locator("#kernel h1")).to_have_text(finding.kernel)
    expect(page.locator(".listing .comment")).to_have_text(f"# {MARKUP}")
    expect(page.locator("#kernel aside .path", has_text=f"{MARKUP}:7")).to_have_count(2)
    assert finding.kernel in page.title()
    views = walk(page, 8 if compressed else 20)
    assert [
        at for at, text in views.items() if MARKUP not in text and not at.startswith(("#time", "#rule"))
    ] == []


def test_markup_shows_literally_in_a_diff_and_a_verification(visit, marked_up):
    views = walk(visit(render_diff(diff_of(report_of(f"{SPILL}.no_mix_order"), marked_up))))
    assert any(at.startswith("#change/") and f"# {MARKUP}" in text for at, text in views.items())
    views = walk(visit(render_verification(verification(MARKUP))))
    assert MARKUP in views["#results"] and MARKUP in views["#variant/v5"]


def test_the_policy_stops_a_script_that_is_not_the_pages_own(visit, tabs):
    page = visit(page_of(SPILL).replace("<main>", "<main><script>window.ran = true</script>"))
    expect(page.locator("#findings.current")).to_be_visible()
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in tabs[True].trouble.pop()


@pytest.mark.parametrize("name", ["ce_scaled", "odd_matmul", "dynamic_width"])
def test_every_link_leads_somewhere_and_fits_a_phone(visit, name):
    views = walk(visit(page_of(name, True), viewport=PHONE))
    assert any(address.startswith("#memory/") for address in views)


def test_a_diff_and_a_verification_fit_a_phone(visit):
    diff = diff_of(report_of("ce_scaled"), report_of(SPILL))
    assert any(address.startswith("#change/") for address in walk(visit(render_diff(diff), viewport=PHONE)))
    assert "#variant/v6" in walk(visit(render_verification(verification()), viewport=PHONE))


def test_without_a_wrapper_or_a_card_figures_are_unknown_and_never_zero(visit, tmp_path):
    _, backward = report_of(SPILL).graphs
    source = re.sub(r"'device': DeviceProperties\(.*?\), ", "", backward.kernels[0].source)
    (tmp_path / "kernel.py").write_text(f"import triton\n\n{source}")
    page = visit(render_report(kernlint.analyze(tmp_path / "kernel.py")))
    views = walk(page)
    assert re.search(r"Card\s+unknown", views["#findings"])
    assert "Registers are unknown for 1 kernel" in views["#registers"]
    assert "its buffers and its peak are unknown" in views["#memory"]
    go(page, "kernels")
    for key in ("launches", "floor", "registers", "occupancy", "spill"):
        assert column(page, "#kernels", key) == [None]
    assert not re.search(r"\b0( B| us|%)", "".join(views.values()))


def test_unknown_figures_sort_last_either_way(visit):
    page = visit(page_of("mm_template"), "kernels")
    for _ in range(2):
        page.get_by_role("button", name="Registers").click()
        unknown = [value is None for value in column(page, "#kernels", "registers")]
        assert unknown == sorted(unknown) and len(set(unknown)) == 2


def test_an_empty_or_filtered_report_does_not_pass_for_a_clean_one(visit):
    page = visit(render_report(kernlint.analyze(allow_empty=True)))
    expect(page.locator("h1")).to_contain_text("nothing was checked")
    go(page, "memory")
    expect(page.get_by_role("alert")).to_be_visible()
    accepted = "not shown: 1 finding in the baseline"
    page = visit(render_report(Review(replace(report_of(SPILL), findings=()), accepted=1)))
    expect(page.locator("#findings")).to_contain_text(re.compile(f"{accepted}.*nothing else", re.DOTALL))


def test_hundreds_of_graphs_are_paged_and_all_reachable(visit):
    report = report_of(SPILL)
    graphs = [replace(report.graphs[0], id=f"g{number}") for number in range(1, 251)]
    page = visit(render_report(with_graphs(report, graphs, findings=())), "kernels")
    rows = page.locator("#kernels tbody tr")
    expect(rows).to_have_count(100)
    page.locator("#kernels").get_by_role("button", name="Show more").click()
    expect(rows).to_have_count(200)
    page.locator("#kernels select[name=graph]").select_option("g250 forward")
    rows.get_by_role("link").click()
    page.locator("#kernel").get_by_role("link", name="g250 forward").click()
    expect(page.locator("#graph-choice")).to_have_value("memory/g250")


def test_both_themes_are_legible_and_the_switch_outlasts_a_reload(visit):
    finding = report_of(SPILL).findings[0]
    page = visit(page_of(SPILL), f"kernel/{finding.graph}/{finding.kernel}", color_scheme="dark")
    contrast, is_light = page.evaluate(CONTRAST)
    assert contrast >= 4.5 and not is_light
    page.get_by_role("button", name="light theme").click()
    page.reload()
    contrast, is_light = page.evaluate(CONTRAST)
    page.evaluate("sessionStorage.clear()")
    assert contrast >= 4.5 and is_light
