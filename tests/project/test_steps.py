"""`diff`, baselines and budgets on whole steps. The programs are fixtures/programs/eager/loops.py."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.project.support import HEALTHY, rules_of, save, write
from tests.step.support import captured, line_of

# The gate must hold with no other finding to fail on.
ALONE = ("--select", "register-spill")


def loop(name, folder=None):
    """A copy of the stored capture, in place of what the folder held."""
    shutil.rmtree(folder or name, ignore_errors=True)
    return shutil.copytree(captured(f"eager/{name}"), folder or name)


def edited(folder, edit):
    for journal in Path(folder).glob("processes/*"):
        journal.write_text(edit(journal.read_text()))
    return folder


def moved(text):
    """Another file, with every line further down and a variable renamed."""
    text = re.sub(r'"/src/loops.py", (\d+)', lambda at: f'"/src/loops.py", {int(at[1]) + 17}', text)
    return text.replace("/src/loops.py", "/app/serve.py").replace("probs.masked_fill", "p.masked_fill")


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_step_that_is_slower_in_eager_code_fails_with_its_lines(kernlint, form):
    result = kernlint("diff", loop("greedy"), loop("nucleus"), *ALONE, "--format", form)
    assert result.exit_code == 1
    assert "logits.float().sort(descending=True)" in result.stdout
    assert "return logits.argmax(-1)" in result.stdout


@pytest.mark.parametrize("pair", [("greedy", "nucleus"), ("fused", "four_views")])
def test_the_changes_add_up_to_that_of_the_step_which_analyze_reports(as_json, pair):
    diff = as_json("diff", *map(loop, pair))
    old, new = (as_json("analyze", name) for name in pair)
    for side, report in (("old", old), ("new", new)):
        assert diff[side]["totals"]["total_us"] == pytest.approx(report["step_time"]["total_us"], abs=0.1)
        assert diff[side]["totals"]["peak_bytes"] == report["whole_step"]["memory"]["peak_bytes"]
    for field, total in (("time_us", "predicted_us"), ("memory_bytes", "peak_bytes")):
        growth = diff["new"]["totals"][total] - diff["old"]["totals"][total]
        for parts in (diff["by_line"], diff["by_module"]):
            listed = sum(part[f"new_{field}"] - part[f"old_{field}"] for part in parts)
            assert listed == pytest.approx(growth, rel=0.02)


def test_graphs_that_are_called_more_often_fail_it(kernlint, as_json):
    assert kernlint("diff", loop("fused"), loop("four_views"), *ALONE).exit_code == 1
    diff = as_json("diff", "fused", "four_views")
    assert diff["kernels"] == []
    assert {(each["old"]["calls_per_step"], each["new"]["calls_per_step"]) for each in diff["graphs"]} == {
        (4, 16)
    }
    assert diff["by_module"][0]["name"].startswith("Net.blocks.*")
    assert [each["name"] for each in diff["by_phase"]][:2] == ["backward", "forward"]


@pytest.mark.parametrize("pair", [("nucleus", "greedy"), ("four_views", "fused")])
def test_a_step_that_got_better_passes(kernlint, pair):
    result = kernlint("diff", *map(loop, pair))
    assert (result.exit_code, "By source line" in result.stdout) == (0, True)


def test_moved_lines_and_other_names_are_no_difference(kernlint):
    after = edited(loop("nucleus", "after"), moved)
    assert "/app/serve.py" in kernlint("analyze", after).stdout
    result = kernlint("diff", loop("nucleus"), after, "--fail-on", "note")
    assert (result.exit_code, result.stdout.partition("\n")[0]) == (0, "no differences")


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--ignore step-regression", 0),
        ("--fail-on error", 0),
        ("--option step-regression.time-share=100", 1),
        ("--option step-regression.peak-share=100", 1),
        ("--option step-regression.time-share=100 --option step-regression.peak-share=100", 0),
    ],
)
def test_time_and_peak_each_have_a_threshold(kernlint, flags, status):
    assert kernlint("diff", loop("greedy"), loop("nucleus"), *ALONE, *flags.split()).exit_code == status


def test_a_dump_is_not_held_against_a_whole_step(as_json):
    (graph,) = Path(loop("nucleus")).glob("graphs/*.py")
    diff = as_json("diff", shutil.copy(graph, "output_code.py"), "nucleus", *ALONE)
    assert (diff["findings"]["new"], diff["by_line"]) == ([], [])


def test_check_holds_each_step_against_its_own_in_the_baseline(kernlint, as_json, monkeypatch):
    write("kernlint.toml", 'dumps = ["serve", "train"]\nselect = ["register-spill"]')
    loop("greedy", "serve"), loop("four_views", "train")
    assert [kernlint("check", *flags).exit_code for flags in (["--write-baseline"], [])] == [0, 0]
    assert "loops.py" not in Path("kernlint-baseline.json").read_text()
    loop("nucleus", "serve")
    monkeypatch.chdir("train")
    (finding,) = as_json("check")["findings"]
    assert (finding["rule"], finding["severity"]) == ("step-regression", "warning")
    assert finding["user_line"]["line"] == line_of("sort(descending=True)")
    assert [kernlint("check", *flags).exit_code for flags in ([], ["--write-baseline"], [])] == [1, 0, 0]


def test_a_program_that_was_renamed_is_still_compared(kernlint):
    write("kernlint.toml", f'dumps = ["run*", "{save(HEALTHY)}"]\nselect = ["register-spill"]')
    loop("greedy", "run")
    kernlint("check", "--write-baseline")
    Path(edited("run", moved)).rename("run2")
    assert kernlint("check").exit_code == 0
    loop("nucleus", "run2")
    assert kernlint("check").exit_code == 1


@pytest.fixture
def against(kernlint, as_json):
    """The report on a step against its own baseline, in which `factor` scales some figures."""

    def run(name, factor=1, scaled=(), top=None, **changed):
        kernlint("analyze", loop(name), "--write-baseline", "base.json")
        document = json.loads(Path("base.json").read_text())
        (step,) = document["steps"]
        step |= {key: type(step[key])(step[key] * factor) for key in scaled} | changed
        write("base.json", json.dumps(document | (top or {})))
        return as_json("analyze", name, "--baseline", "base.json")

    return run


TIMES = ("time_us", "gpu_us")


@pytest.mark.parametrize("scaled", [TIMES, ("peak_bytes",)])
@pytest.mark.parametrize(("growth", "found"), [(0.5, []), (1.08, []), (1.12, ["step-regression"])])
def test_a_tenth_more_is_clearly_worse(against, scaled, growth, found):
    assert rules_of(against("fused", 1 / growth, scaled)) == found


@pytest.mark.parametrize(
    ("scaled", "changed", "remark"),
    [
        (TIMES, {"gpu": "a100"}, "for another card"),
        (TIMES, {"untimed": 3}, "more work of unknown time"),
        (TIMES, {"top": {"cost_model": 2}}, "times were not compared"),
        (("peak_bytes",), {"peak_is_lower_bound": True}, "only a lower bound"),
        ((), {"top": {"steps": []}}, "has no step to compare"),
    ],
)
def test_figures_that_cannot_be_compared_pass_with_the_reason(against, scaled, changed, remark):
    report = against("fused", 0.5, scaled, **changed)
    assert rules_of(report) == []
    assert any(remark in text for text in report["assumptions"])


@pytest.mark.parametrize(("factor", "found"), [(1, ["eager-work"]), (30, [])])
def test_a_note_that_warns_only_because_the_step_shrank_is_not_worse(against, kernlint, factor, found):
    kernlint("analyze", loop("nucleus"), "--write-baseline", "base.json")
    notes = [each | {"severity": "note"} for each in json.loads(Path("base.json").read_text())["findings"]]
    assert rules_of(against("nucleus", factor, TIMES, top={"findings": notes})) == found


@pytest.mark.parametrize("damage", ['"time_us": -1', '"time_us": "slow"', '"time_us": 1e400'])
def test_a_damaged_step_is_an_error(kernlint, damage):
    kernlint("analyze", loop("greedy"), "--write-baseline", "base.json")
    findings, steps, rest = Path("base.json").read_text().partition('"steps"')
    write("base.json", findings + steps + re.sub(r'"time_us": [\d.]+', damage, rest))
    result = kernlint("analyze", "greedy", "--baseline", "base.json")
    assert (result.exit_code, "steps[0].time_us" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("budget", "statuses"),
    [
        ('step-time = "0.5 ms"', [0, 1]),
        ('step-time = "500us"', [0, 1]),
        ("step-time = 500", [0, 1]),
        ('step-time = "1 s"', [0, 0]),
        ("launches = 6", [0, 1]),
        ('step-time = "5 GiB"', [2, 2]),
        ("step-time = 0.5", [2, 2]),
    ],
)
def test_budgets_count_eager_work(kernlint, budget, statuses):
    write("kernlint.toml", f'dumps = ["run"]\nselect = ["register-spill"]\n[budgets]\n{budget}')
    for name, status in zip(("greedy", "nucleus"), statuses, strict=True):
        loop(name, "run")
        kernlint("check", "--write-baseline")
        result = kernlint("check")
        assert result.exit_code == status
        assert ("the budget is" in result.stdout, "250 ms" in result.stderr) == (status == 1, status == 2)


def test_a_time_budget_does_not_pass_a_step_of_unknown_time(kernlint):
    shutil.copytree(captured("block_by_block"), "run")
    next(Path("run").glob("graphs/*.py")).write_text("")
    report = kernlint("analyze", "run", "--option", "over-budget.step-time=1e8", "--select", "over-budget")
    assert "the time budget could not be checked in full" in report.stdout
