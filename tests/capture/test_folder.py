"""The capture folder, and the command's refusals. No torch is needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kernlint
from kernlint.capturing.folder import prepare_folder
from kernlint.errors import KernlintError
from kernlint.inputs.capture_files import CaptureFiles, is_capture_folder
from kernlint.inputs.capture_folder import read_capture
from kernlint.inputs.read import read_inputs
from kernlint.model.config import LaunchConfig
from tests.support import dump, run_kernlint, truth


def journal(name, *records, tail=""):
    Path("run/processes", f"{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records) + tail)


def modules_in(folder, skipped=None):
    return read_capture(CaptureFiles(folder), [] if skipped is None else skipped)[0]


def graph(key="a", **fields):
    return {"record": "graph", "graph": key, **fields}


@pytest.fixture
def folder():
    prepare_folder("run")
    Path("run/graphs/a.py").write_text("async_compile = AsyncCompile()\n")
    return Path("run")


def test_a_finding_points_at_the_users_line_with_measured_registers():
    prepare_folder("run")
    backward = read_inputs([str(dump("tall_rmsnorm_8192"))]).modules[-1]
    Path("run/graphs/b.py").write_text(backward.text)
    kernel = max(truth("tall_rmsnorm_8192")["kernels"], key=lambda kernel: kernel["chosen"]["n_spills"])
    name, ran = kernel["name"], kernel["chosen"]
    journal(
        "1",
        graph("b", torch="2.11.0", kernel_lines={name: [[os.path.abspath("model.py"), 42, "norm(x)"]]}),
        {
            "record": "chosen",
            "graph": "b",
            "chosen": {name: {**ran, "registers": ran["n_regs"], "spill_words": ran["n_spills"]}},
        },
    )
    report = kernlint.analyze("run")
    chosen = report.graphs[0].run.chosen[name]
    assert chosen.config == LaunchConfig(ran["blocks"], ran["num_warps"], ran["num_stages"])
    assert chosen.resources.spill_words == 912
    finding = next(
        finding for finding in report.findings if finding.kernel == name and finding.data.get("spill_words")
    )
    assert (str(finding.occurrences[0].user_line), finding.evidence) == ("model.py:42", "measured")


def test_ranks_are_merged_and_the_process_that_ran_the_graph_describes_it(folder):
    settings = {"record": "settings", "settings": {"max_autotune": True}}
    journal("1", graph(rank=0))
    journal("2", settings, graph(rank=1, has_settings=True), {"record": "steps", "calls": {"a": 4}})
    [module] = modules_in(folder)
    assert module.ranks == (0, 1)
    assert (module.run.calls_per_step, module.run.settings) == (4, {"max_autotune": True})


def test_calls_are_unknown_where_no_step_was_seen(folder):
    journal("1", graph())
    assert modules_in(folder)[0].run.calls_per_step is None


def test_what_a_kill_leaves_is_read(folder):
    Path("run/graphs/undescribed.py").write_text("x = 1\n")
    Path("run/graphs/half.py.7.part").write_text("x =")
    journal("1", graph(torch="2.11.0"), tail='{"record": "ste')
    assert [module.run and module.run.torch_version for module in modules_in(folder)] == [
        "2.11.0",
        None,
    ]


def test_damage_is_listed_and_the_rest_is_read(folder):
    journal("1", graph(), graph("gone"), graph("../../outside"), tail="not json\n")
    skipped = []
    assert len(modules_in(folder, skipped)) == 1
    assert [str(item.location) for item in skipped] == [
        "run/processes/1.jsonl:3",
        "run/processes/1.jsonl:4",
        "run/graphs/gone.py:1",
    ]
    assert [item.loss for item in skipped] == ["capture", "capture", "code"]


@pytest.mark.parametrize("junk", [-1, "x", [1], {"k": [[]]}, {"k": {"blocks": {"X": []}, "num_warps": 4}}])
def test_a_record_with_a_wrong_type_is_listed_and_its_graph_is_still_read(folder, junk):
    chosen = {"record": "chosen", "graph": "a", "chosen": junk}
    journal(
        "1", graph(), graph(site=junk), chosen, {"record": "steps", "calls": {"a": junk}}, {"record": junk}
    )
    skipped = []
    run = modules_in(folder, skipped)[0].run
    assert (run.compile_site, run.calls_per_step, run.chosen) == (None, None, {})
    assert [item.location.line for item in skipped] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [('{"format": "kernlint-capture", "version": 99}', "version 99.*upgrade"), ("{", "is damaged")],
)
def test_a_newer_or_damaged_capture_is_refused(folder, manifest, message):
    journal("1-1", graph())
    (folder / "capture.json").write_text(manifest)
    with pytest.raises(KernlintError, match=message):
        kernlint.analyze(folder)


def test_an_earlier_capture_is_replaced_but_nothing_else_is(folder):
    (folder / "notes.txt").write_text("mine")
    prepare_folder(folder)
    assert modules_in(folder) == [] and (folder / "notes.txt").exists()
    Path("project/graphs").mkdir(parents=True)
    Path("project/processes").mkdir()
    Path("project/graphs/plot.py").touch()
    Path("project/capture.json").write_text('{"camera": 1}')
    assert not is_capture_folder("project")
    with pytest.raises(KernlintError, match="holds other files"):
        prepare_folder("project")
    assert Path("project/graphs/plot.py").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-- no-such-command", "there is no such command"),
        ("-- model.py", "did you mean `python model.py`?"),
        ("--step 3x -- true", "names no step"),
        ("--step backward:0 -- true", "names no step"),
        ("--steps 0 -- true", "--steps"),
        ("--gpu h100 -- true", "The earlier capture in run is kept"),
        ("--gpu h1000 model.py:build", "did you mean 'h100'?"),
        ("--gpu h100 other.py:build", "there is no file other.py"),
        ("--gpu h100 --python nowhere model.py:build", "no Python at nowhere"),
        ("--world-size 2 -- true", "--world-size goes with --gpu"),
    ],
)
def test_wrong_usage_keeps_the_earlier_capture(folder, words, message):
    Path("model.py").touch()
    done = run_kernlint("capture", "-o", folder, *words.split())
    assert done.returncode == 2 and message in done.stderr
    assert (folder / "graphs/a.py").exists()


@pytest.mark.parametrize(
    ("version", "env", "message"),
    [
        (None, {}, "has no torch: give --python"),
        ("__version__ = '2.13.0+cpu'\ncuda: Optional[str] = None", {}, "is not a CUDA wheel"),
        ("__version__ = '2.9.1'\ncuda: Optional[str] = '12.8'", {}, "needs torch 2.11 or later"),
        ("__version__ = '2.11.0'\ncuda: Optional[str] = '12.8'", {"CC": "no-cc"}, "needs a C compiler"),
    ],
)
def test_a_machine_that_cannot_stand_in_for_a_gpu_is_told_why(version, env, message):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    for name in ("torch", "triton") if version else ():
        Path("site", name).mkdir(parents=True)
        Path("site", name, "version.py").write_text(version)
    Path("model.py").touch()
    words = ["capture", "-o", "run", "--gpu", "h100", "--python", "bare", "model.py:build"]
    done = run_kernlint(*words, env={**os.environ, "PYTHONPATH": "site", **env})
    assert done.returncode == 2 and message in done.stderr


def test_other_systems_are_told_that_linux_is_needed(monkeypatch):
    from kernlint.capturing.programs import capture_without_gpu

    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(KernlintError, match="needs Linux"):
        capture_without_gpu("model.py:build", "h100", "run")
