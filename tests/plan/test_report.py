"""Whole plans, with captures that are made up, in each format."""

import json
import re

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from kernlint.analysis.step.footprint import Footprint
from kernlint.cli import main
from kernlint.experiment.plan import session
from kernlint.experiment.plan.point import Point
from kernlint.probe.changes.change import Change
from kernlint.probe.redaction import MASK
from tests.html.conftest import chromium, tabs, visit  # noqa: F401

GIB = 1 << 30


def made_up(gib, us=1000.0, cure=(), lower_bound=None):
    size = round(gib * GIB)
    return Point(
        Footprint(size, GIB), lower_bound, {"weights": size}, "backward", [("<b>w</b>", size)],
        us, 0, 0.5, 1, Change(rewrite=list(cure)), ["shard it"], [], [],
    )  # fmt: skip


@pytest.fixture
def plan(monkeypatch):
    """`program` takes a value and the change in force, and gives a point or why it fails."""

    def run(program, *flags, vary="N=1..512", words=("train", "{N}")):
        def capture(_, series, value):
            found = program(value.size, series.change)
            (series.failures if isinstance(found, str) else series.points)[value] = found

        monkeypatch.setattr(session._Session, "_capture", capture)
        flags = ["--no-config", "--gpu", "h100", "--vary", vary, *flags]
        return CliRunner().invoke(main, ["plan", *flags, "--", *words])

    return run


def curable(n, change):
    return made_up(10 + n / 2, 800.0 * n) if change else made_up(10 + n, 1000.0 * n, ["loss"])


def test_the_json_has_a_plan_for_each_card_and_world_size(plan):
    done = plan(curable, "--gpu", "l4", "--world-size", "1", "--world-size", "8", "--format", "json")
    plans = json.loads(done.stdout)["plans"]
    assert done.exit_code == 0
    assert [(p["gpu"], p["world_size"], p["largest"], p["cure"]["largest"]) for p in plans] == [
        ("h100", 1, 68, 136),
        ("h100", 8, 68, 136),
        ("l4", 1, 11, 22),
        ("l4", 8, 11, 22),
    ]
    points = {point["value"]: point for point in plans[0]["points"]}
    assert [(points[n]["fits"], points[n]["captured"]) for n in (32, 68, 69)] == [
        (True, False),
        (True, True),
        (False, True),
    ]
    assert (points[32]["peak_bytes"], points[32]["step_us"], points[32]["mfu"]) == (42 * GIB, 32000, 0.5)
    assert points[68]["per_second"] == 1000 and plans[0]["limited_by"] == "memory"
    assert ["no other rank" in " ".join(each["assumptions"]) for each in plans[:2]] == [False, True]


@pytest.mark.parametrize(
    ("program", "vary", "status", "said"),
    [
        (curable, "N=1..512", 0, r"N=68 is the largest that fits.*\['loss'\]\) would let N=136 fit"),
        (curable, "N=1..20", 0, "N=20 is the top of the range"),
        (lambda n, _: made_up(90 + n), "N=1..512", 1, "nothing fits, not even N=1.*shard it"),
        (
            lambda n, _: made_up(n) if n <= 24 else f"no {n}",
            "N=1..512",
            0,
            "N=24 is the largest that the program",
        ),
        (
            lambda n, _: f"no {n}" if n % 8 else made_up(n),
            "N=1..512",
            0,
            "N=72 is the largest.*fails likewise",
        ),
        (lambda n, _: f"no {n}", "N=1..512", 2, "error: no 1"),
        (lambda n, _: made_up(n, lower_bound="it grows"), "N=1..512", 0, "may fit.*lower bound: it grows"),
        (lambda n, _: made_up(1), "N=1..512", 0, "N changes neither"),
        (lambda n, _: made_up(50 * n + 1), "N=s,m,l", 0, "N=m is the largest that fits"),
        (lambda n, change: "old torch" if change else curable(n, None), "N=1..99", 0, "not be captured: old"),
        (lambda n, _: curable(n, None), "N=1..99", 0, "would let no more fit"),
    ],
)
def test_the_text_says_what_limits_the_value(plan, program, vary, status, said):
    done = plan(program, vary=vary)
    assert done.exit_code == status
    assert re.search(said, " ".join(done.output.split()))


def test_an_unknown_time_is_not_zero(plan):
    done = plan(lambda n, _: made_up(n, us=None)._replace(mfu=None), "--format", "json")
    points = json.loads(done.stdout)["plans"][0]["points"]
    assert {(point["step_us"], point["per_second"], point["mfu"]) for point in points} == {(None, None, None)}


@pytest.mark.parametrize("format_", ["text", "json", "markdown", "html"])
def test_a_secret_in_the_command_is_masked(plan, format_):
    done = plan(curable, "--format", format_, words=["train", "{N}", "--api-key", "hunter2hunter2"])
    assert "hunter2" not in done.output
    assert MASK.strip("<>") in done.stdout


def test_the_report_does_not_replace_the_script(plan, tmp_path):
    (script := tmp_path / "train.py").write_text("mine")
    done = plan(curable, "-o", str(script), words=["python", str(script), "{N}"])
    assert (done.exit_code, script.read_text()) == (2, "mine")


@pytest.mark.browser
@pytest.mark.parametrize("vary", ["N=1..512", "N=s,m,l"])
def test_the_page_charts_each_plan_and_shows_text_as_text(plan, visit, vary):  # noqa: F811
    done = plan(lambda n, change: curable(n + 1, change), "--gpu", "a100", "--format", "html", vary=vary)
    page = visit(done.stdout)
    expect(page.get_by_role("img")).to_have_count(8 if ".." in vary else 6)
    expect(page.get_by_text("<b>w</b>")).to_have_count(2)
    chart = page.get_by_role("img").first
    heights = [float(mark.get_attribute("cy")[:-1]) for mark in chart.locator(".as-it-is circle").all()]
    assert len(heights) >= 3 and heights == sorted(heights, reverse=True)
    assert 0 <= heights[-1] < heights[0] <= 100
