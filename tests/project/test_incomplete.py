"""What was not checked never passes."""

import gzip
import json
import os
import pickle
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import kernlint as api
from kernlint.cli import hook
from kernlint.engine import registry
from kernlint.inputs.read import read_inputs
from kernlint.rule import Rule
from tests.project.support import HEALTHY, SPILLS, rules_of, save, write
from tests.step.support import captured
from tests.support import dump, dump_text

LOG = dump_text(SPILLS)
BACKWARD = LOG.rindex("\n", 0, LOG.rindex("Output code: ")) + 1
CUT_OFF = LOG[: BACKWARD + 5000]  # the forward graph is whole, and clean


@pytest.fixture
def gates(kernlint):
    """The exit code of each gate on train.log."""

    def run(*flags):
        write("kernlint.toml", 'dumps = ["train.log"]')
        kernlint("analyze", dump(HEALTHY), "--write-baseline", "base.json")
        return {
            "check": kernlint("check", *flags).exit_code,
            "hook": CliRunner().invoke(hook.main, ["train.log", *flags]).exit_code,
            "baseline": kernlint("analyze", "train.log", "--baseline", "base.json", *flags).exit_code,
            "diff": kernlint("diff", dump(HEALTHY), "train.log", *flags).exit_code,
        }

    return run


@pytest.fixture
def crashing_rule(monkeypatch):
    rules = {**registry.all_rules(), "broken": Rule("broken", "", lambda *_: 1 / 0, {}, "graph", True, ())}
    monkeypatch.setattr(registry, "all_rules", lambda: rules)


def test_gates_exit_2_on_lost_code_unless_it_is_accepted(gates):
    write("train.log", CUT_OFF)
    assert set(gates().values()) == set(gates("--fail-on", "never").values()) == {2}
    assert set(gates("--allow-incomplete").values()) == {0}


def test_a_finding_that_fails_a_gate_comes_first(gates):
    write("train.log", LOG + dump_text("ce_scaled")[:20000])
    assert set(gates().values()) == {1}


def test_a_crashed_rule_fails_every_run(gates, kernlint, crashing_rule):
    save(HEALTHY)
    done = kernlint("analyze", "train.log")
    assert (done.exit_code, "the rule broken failed" in done.stderr) == (2, True)
    assert kernlint("analyze", "train.log", "--allow-incomplete").exit_code == 0
    assert set(gates().values()) == {2}


def test_after_a_crashed_rule_a_finding_comes_first_only_in_a_gate(kernlint, crashing_rule):
    save(SPILLS)
    assert kernlint("check", "--config", write("other.toml", 'dumps = ["train.log"]')).exit_code == 1
    assert kernlint("analyze", "train.log").exit_code == 2
    assert kernlint("analyze", "train.log", "--allow-incomplete").exit_code == 1


def test_plain_analyze_reports_on_what_is_left(kernlint, as_json):
    log = write("train.log", CUT_OFF)
    done = kernlint("analyze", log)
    assert (done.exit_code, "incomplete" in done.stdout.splitlines()[0].lower()) == (2, True)
    assert kernlint("analyze", log, "--allow-incomplete").exit_code == 0
    assert (as_json("analyze", log)["complete"], as_json("analyze", dump(SPILLS))["complete"]) == (
        False,
        True,
    )
    assert not api.analyze(log).complete


@pytest.mark.parametrize("attempt", ["first", "cached"])
def test_plain_analyze_exits_2_when_no_kernel_could_be_read(kernlint, attempt):
    log = write("train.log", re.sub(r"(def triton_\w+)\(", r"\1((", LOG))
    for _ in range(1 if attempt == "first" else 2):
        done = kernlint("analyze", log)
    assert (done.exit_code, "--allow-incomplete" in done.stderr) == (2, True)


def test_an_unreadable_file_in_a_folder_is_a_loss(kernlint):
    save(HEALTHY, "logs/rank0.log")
    Path("logs/rank1.log.gz").write_bytes(gzip.compress(LOG.encode())[:40])
    write("kernlint.toml", 'dumps = ["logs"]')
    assert kernlint("check").exit_code == 2


def test_a_log_with_no_code_beside_a_dump_is_no_loss():
    assert api.analyze(save(HEALTHY), write("rank1.log", "step 1\n")).complete


def test_lost_code_resolves_nothing_and_rewrites_no_baseline(kernlint):
    kernlint("analyze", dump(SPILLS), "--write-baseline", "base.json")
    before, log = Path("base.json").read_text(), write("train.log", CUT_OFF)
    assert "gone" not in kernlint("analyze", log, "--baseline", "base.json", "--allow-incomplete").stdout
    done = kernlint("analyze", log, "--write-baseline", "base.json")
    assert (done.exit_code, "base.json was not written" in done.stderr) == (2, True)
    assert Path("base.json").read_text() == before


def test_a_forward_graph_with_no_backward_is_pointed_out(kernlint):
    assert "no backward graph" in kernlint("analyze", write("train.log", LOG[:BACKWARD])).stdout
    assert "no backward graph" not in kernlint("analyze", dump(SPILLS)).stdout


@pytest.mark.parametrize("command", ["analyze", "kernels", "fix"])
@pytest.mark.parametrize("given", ["logs/a.log", "logs", ".", "symbolic.log", "hard.log"])
def test_the_output_never_replaces_an_input(kernlint, command, given):
    log = save(SPILLS, "logs/a.log")
    os.symlink(log, "symbolic.log")
    os.link(log, "hard.log")
    done = kernlint(command, given, "-o", log)
    assert (done.exit_code, "would overwrite" in done.stderr) == (2, True)
    assert Path(log).read_text() == LOG


def test_a_report_inside_the_input_folder_can_be_written_again(kernlint):
    save(SPILLS, "logs/a.log")
    for name, form in [("report.json", "json"), ("report.md", "markdown")] * 2:
        assert kernlint("analyze", "logs", "--format", form, "-o", f"logs/{name}").exit_code == 1
    assert json.loads(Path("logs/report.json").read_text())["findings"]


def test_torchs_warnings_count_in_a_log_with_no_code(kernlint):
    lines = dump_text("scheduled_lr").splitlines(keepends=True)
    log = write("train.log", "".join(line for line in lines if "__output_code" not in line))
    done = kernlint("analyze", log)
    assert (done.exit_code, "warning[recompile-limit]" in done.stdout) == (1, True)
    assert "no generated code" in done.stdout
    assert kernlint("analyze", log, "--ignore", "recompile-limit").exit_code == 2


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(
            dump_text(HEALTHY).replace("tl.sum(", "triton_helpers.tree_sum("), id="unknown function"
        ),
        pytest.param(
            dump_text(HEALTHY).replace("processor_count=132", "processor_count=60"), id="unknown card"
        ),
        pytest.param(LOG[:BACKWARD], id="no backward"),
    ],
)
def test_a_gate_does_not_pass_what_it_could_not_check(gates, kernlint, log):
    write("train.log", log)
    assert set(gates().values()) == {2}
    assert kernlint("analyze", "train.log").exit_code == 0


def test_a_log_exported_as_json_is_read_in_a_folder(kernlint):
    write("logs/export.json", json.dumps([{"message": line} for line in LOG.splitlines()]))
    write("logs/settings.json", '{"rate": 0.1}')
    done = kernlint("analyze", "logs")
    assert (done.exit_code, "export.json" in done.stdout, "settings.json" in done.stdout) == (1, True, False)


@pytest.mark.parametrize("form", ["gztar", "zip"])
@pytest.mark.parametrize("failure", [None, "train.py:5 raised ValueError"])
def test_a_capture_says_the_same_in_an_archive(as_json, form, failure):
    manifest = Path(shutil.copytree(captured("item_breaks"), "run"), "capture.json")
    manifest.write_text(
        json.dumps({**json.loads(manifest.read_text()), "loss": failure, "failed": bool(failure)})
    )
    folder, archive = (
        as_json("analyze", path) for path in ("run", shutil.make_archive("a", form, ".", "run"))
    )
    assert "graph-break" in rules_of(folder)
    assert (rules_of(archive), archive["complete"]) == (rules_of(folder), not failure)
    assert archive["whole_step"]["memory"]["peak_bytes"] == folder["whole_step"]["memory"]["peak_bytes"]


def test_a_graph_that_a_cache_also_holds_in_a_pickle_counts_once(as_json):
    module = read_inputs([str(dump(SPILLS))]).modules[1].text
    Path("cache").mkdir()
    Path("cache/artifact").write_bytes(pickle.dumps({"source_code": module}))
    alone = as_json("analyze", "cache")
    write("cache/ab/cabc.py", module)
    both = as_json("analyze", "cache")
    assert (len(alone["graphs"]), alone["complete"], both["complete"]) == (1, True, True)
    assert [graph["location"]["path"] for graph in both["graphs"]] == ["cache/ab/cabc.py"]


def test_a_baseline_of_an_earlier_cost_model_says_what_it_cannot_tell(kernlint):
    kernlint("analyze", save(SPILLS), "--write-baseline", "base.json")
    write("base.json", json.dumps({**json.loads(Path("base.json").read_text()), "cost_model": 1}))
    assert "earlier cost model" in kernlint("analyze", "train.log", "--baseline", "base.json").output


def test_an_entry_of_the_baseline_excuses_no_second_dump_in_the_hook(kernlint):
    write("kernlint.toml", 'dumps = ["dumps/*"]')
    old = save(SPILLS, "dumps/old.log")
    kernlint("check", "--write-baseline")
    assert CliRunner().invoke(hook.main, [old]).exit_code == 0
    assert CliRunner().invoke(hook.main, [save(SPILLS, "dumps/new.log")]).exit_code == 1
