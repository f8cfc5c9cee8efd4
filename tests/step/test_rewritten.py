"""A capture of a program under `rewrite=`: what was done at each site, and what the custom ops cost."""

import json
import os
import re
import shutil

import pytest

import kernlint
from kernlint.experiment.verify.result import change_of, read_result
from kernlint.model.rewrite_ops import rewrite_op
from kernlint.probe.changes.change import Change
from kernlint.probe.redaction import MASK
from kernlint.remedy import knobs
from kernlint.report.html import render_report
from kernlint.report.json_report import render_json
from kernlint.report.markdown import render_markdown
from kernlint.report.terminal import render_text
from tests.step.support import captured, report_on
from tests.support import PROGRAMS, ROOT, run_kernlint, torch_python

PROGRAM = PROGRAMS / "training" / "packed_lm.py"
ROWS, CLASSES, WIDTH = 8192, 64000, 1024
TOKEN = "hf_" + "aB3" * 12


def outcomes(report):
    rows, lines = json.loads(render_json(report))["rewrites"], PROGRAM.read_text().splitlines()
    return [
        (row["rewrite"], row["rewritten"], row["sites"], lines[row["user_line"]["line"] - 1].split()[0])
        for row in rows
    ]


def check_the_custom_ops(report):
    calls = [(a, at, call) for a in report.analyses for at, call in a.library_calls.items()]
    own = {rewrite_op(call.target): (call, analysis.times[at]) for analysis, at, call in calls}
    assert own.keys() == {None, "block_mask", "attention", "attention_backward", "linear_loss"}
    assert all(tensor.bytes is not None for call, _ in own.values() for tensor in call.writes)
    assert own["linear_loss"][1].flops == 3 * 2 * ROWS * CLASSES * WIDTH
    assert own["attention_backward"][1].us > 2 * own["attention"][1].us > 10 * own["block_mask"][1].us > 0
    step = report.program.whole_step
    assert (step.untimed, step.memory.complete, report.skipped) == (0, True, ())
    assert ROWS * CLASSES <= step.memory.at_peak["workspaces"] < 2 * ROWS * CLASSES  # half of the logits
    assert [finding.rule for finding in report.findings if finding.reaches("warning")] == []


def test_sites_are_folded_by_line_with_the_near_matches_last():
    assert outcomes(report_on("rewritten")) == [
        ("attention", True, 2, "mixed"),
        ("loss", True, 1, "return"),
        ("loss", False, 1, "soft"),
    ]
    document = json.loads(render_json(report_on("rewritten")))
    assert document["rewrites_in_force"] == ["attention", "convolution", "loss"]
    assert [row["gain_us"] is None for row in document["rewrites"]] == [False, False, True]


@pytest.mark.parametrize("render", [render_text, render_markdown, render_report])
def test_each_format_says_why_a_near_match_was_left_alone(render):
    text = render(report_on("rewritten")).replace("\\", "")
    assert re.search(r"left alone(</b>)?: the targets are probabilities", text)
    assert "packed_lm.py:35" in text and "nothing resembles a site of convolution" in text
    assert "Rewrites" not in render(report_on("training"))


def test_the_custom_ops_have_sizes_times_and_scratch_memory():
    check_the_custom_ops(report_on("rewritten"))


def test_a_rewrite_that_is_in_force_is_not_offered_again():
    graph = report_on("rewritten").graphs[0]
    assert [name for name in ("loss", "scatter") if knobs.rewrite(name, "why", graph)] == ["scatter"]


def test_a_secret_in_a_reason_is_masked(tmp_path):
    folder = shutil.copytree(captured("rewritten"), tmp_path / "capture")
    for journal in folder.glob("processes/*"):
        journal.write_text(journal.read_text().replace("are probabilities", f"are {TOKEN}"))
    assert f"the targets are {MASK}" in render_text(kernlint.analyze(folder))


def test_a_site_may_lose_time_to_save_memory(tmp_path):
    folder = shutil.copytree(captured("rewritten"), tmp_path / "capture")
    for journal in folder.glob("processes/*"):
        journal.write_text(re.sub(r'("gain_us": ?)(?=\d)', r"\1-", journal.read_text()))
    report = kernlint.analyze(folder)
    assert report.complete
    assert json.loads(render_json(report))["rewrites"][0]["gain_us"] < 0


@pytest.mark.torch
def test_a_loss_that_is_weighted_after_the_graph_is_costed_too(tmp_path):
    (tmp_path / "score.py").write_text(
        "import kernlint, torch\n"
        "kernlint.apply(rewrite=['loss'])\n"
        "kind = dict(device='cuda', dtype=torch.bfloat16, requires_grad=True)\n"
        f"x, w = torch.randn({ROWS}, {WIDTH}, **kind), torch.randn({CLASSES}, {WIDTH}, **kind)\n"
        "score = torch.compile(lambda y: (x @ w.T).float().log_softmax(-1).gather(1, y))\n"
        "while True:\n"
        f"    score(torch.randint(9, ({ROWS}, 1), device='cuda')).exp().sum().backward()\n"
    )
    words = ["--gpu", "h100", "--python", torch_python(), "-o", "run", "--", "python", "score.py"]
    run_kernlint("capture", *words, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)})
    report = kernlint.analyze(tmp_path / "run")
    step = report.program.whole_step
    assert any(rewrite_op(call.target) for call in report.graphs[0].calls)
    assert sum(work.flops or 0 for work in step.work) >= 3 * 2 * ROWS * CLASSES * WIDTH
    assert (step.untimed, step.memory.complete, report.fails()) == (0, True, False)


@pytest.mark.torch
@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_a_preview_rewrites_on_top_of_the_scripts_own_apply(tmp_path, release):
    words = ["--gpu", "h100", "--python", torch_python(release), "--max-remedies", 0]
    words += ["--set", "rewrite=attention", "--set", "rewrite=convolution"]
    command = ["python", PROGRAM, "--rewrite", "loss"]
    done = run_kernlint(
        "verify", *words, "--", *command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)}
    )
    assert done.returncode == 0, done.stderr
    result = read_result(tmp_path / ".kernlint-verify" / "result.json")
    assert [row.status for row in result.variants[1:]] == ["estimated", "not applied"]
    assert change_of(result.best_variant) == Change(rewrite="attention")

    reports = map(kernlint.analyze, tmp_path.glob(".kernlint-verify/variants/*/preview/capture"))
    by_rewrites = {report.graphs[0].run.rewrites: report for report in reports}
    assert outcomes(by_rewrites["loss",]) == outcomes(report_on("rewritten"))[1:]
    assert sorted(outcomes(by_rewrites["attention", "loss"])) == sorted(outcomes(report_on("rewritten")))
    check_the_custom_ops(by_rewrites["attention", "loss"])


@pytest.mark.torch
@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_torch_analyzes_a_kernel_once_for_layers_that_are_alike(tmp_path, release):
    (tmp_path / "decode.py").write_text(
        "import kernlint, torch, unittest.mock\n"
        "from torch._higher_order_ops import triton_kernel_wrap as wrap\n"
        "kernlint.apply(rewrite=['matmul'])\n"
        "built = wrap.generate_ttir = unittest.mock.Mock(wraps=wrap.generate_ttir)\n"
        "layers = [torch.ones(4096, 4096, device='cuda', dtype=torch.int8) for _ in range(6)]\n"
        "@torch.compile\n"
        "def decode(x):\n"
        "    for codes in layers:\n"
        "        x = x @ codes.to(x.dtype).T\n"
        "    return x\n"
        "while True:\n"
        "    decode(torch.ones(1, 4096, device='cuda', dtype=torch.bfloat16))\n"
        "    print('built', built.call_count, flush=True)\n"
    )
    words = ["--gpu", "h100", "--python", torch_python(release), "-o", "run", "--", "python", "decode.py"]
    done = run_kernlint("capture", *words, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert re.search(r"built [12]\n", done.stdout + done.stderr)
    [graph] = kernlint.analyze(tmp_path / "run").graphs
    assert sum("few_rows" in launch.kernel for launch in graph.launches) == 6
