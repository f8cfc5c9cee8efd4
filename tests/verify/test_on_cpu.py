"""End to end on Inductor's CPU back end. These test the machinery, not a timing."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from kernlint.experiment.verify import choice, session
from kernlint.experiment.verify.request import Request
from kernlint.experiment.verify.result import read_result
from kernlint.runtime.child import STARTUP_FOLDER
from tests.support import PROGRAMS, ROOT, run_kernlint, torch_python

pytestmark = pytest.mark.torch

MLP = PROGRAMS / "training" / "mlp.py"
# Every process would otherwise spend most of its time testing the C++ compiler's vector instructions.
QUICK = {"TORCHINDUCTOR_VEC_ISA_OK": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
VARYING = """
import random, time, torch
from torch._inductor import config

layer = torch.nn.Linear(16, 16)
optimizer, compiled = torch.optim.SGD(layer.parameters(), lr=0.01), torch.compile(layer, dynamic=True)
open("starts", "a").write("x")
for step in range(1, 10_000):
    rows = random.choice([8, 16, 32])
    compiled(torch.randn(rows, 16)).square().mean().backward()
    time.sleep(rows * (0.002 if config.size_asserts else 0.0004))
    optimizer.step()
    if step == 150:
        torch.save(layer.state_dict(), "saved.pt")
"""
SHARED_FRAME = """
import torch

@torch.compile
def apply(function, x):
    return function(x) + 1

first, second = torch.randn(8, 8), torch.randn(8, 24)
while True:
    apply(torch.relu, first), apply(torch.tanh, second)
"""


def verify(folder, *words, release="2.11", status=0):
    options = ["--python", torch_python(release), "--max-remedies", 0]
    done = run_kernlint("verify", *options, *words, cwd=folder, env={**os.environ, **QUICK})
    assert done.returncode == status, done.stderr
    result = read_result(folder / ".kernlint-verify" / "result.json")
    assert [note for note in result.notes if "freezing" not in note] == []
    return result


def test_variants_take_turns_in_one_process_with_batches_of_varying_shape(tmp_path):
    (tmp_path / "train.py").write_text(VARYING)
    result = verify(
        tmp_path,
        "--writable",
        "starts",
        "--set",
        "size_asserts=False",
        "--",
        "python",
        "train.py",
        release="2.16",
    )
    best = result.best_variant

    assert (best.method, best.time_verdict, best.confirmation.holds) == ("paired", "better", True)
    assert best.numerics.verdict == "identical"
    assert len((tmp_path / "starts").read_text()) == result.starts
    assert not (tmp_path / "saved.pt").exists()


def test_resuming_refuses_a_program_whose_import_has_changed(tmp_path):
    (tmp_path / "sizes.py").write_text("WIDTH = 8")
    (tmp_path / "serve.py").write_text(
        "import sizes, torch\nstep = torch.compile(torch.mm)\n"
        "while True:\n    step(*torch.ones(2, sizes.WIDTH, sizes.WIDTH).unbind())\n"
    )
    words = ["--set", "store=erf", "--", "python", "serve.py"]
    idle = verify(tmp_path, *words).variants[1]
    assert (idle.status, idle.detail) == ("not applied", "nothing that was compiled matched store=erf")
    assert verify(tmp_path, "--resume", *words).starts == 0
    (tmp_path / "sizes.py").write_text("WIDTH = 9")
    done = run_kernlint(
        "verify",
        "--python",
        torch_python(),
        "--resume",
        "--",
        "python",
        "serve.py",
        cwd=tmp_path,
        env={**os.environ, **QUICK},
    )
    assert (done.returncode, "sizes.py has changed" in done.stderr) == (2, True)


@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_a_variant_gets_static_shapes_where_a_new_process_would(tmp_path, release):
    """Dynamo makes the second call dynamic, and remembers that for the frame."""
    (tmp_path / "serve.py").write_text(SHARED_FRAME)
    words = ["--set", "realize_reads_threshold=9", "--", "python", "serve.py"]
    assert verify(tmp_path, *words, release=release).variants[1].status == "same code"
    assert list(tmp_path.glob(".kernlint-verify/variants/*/paired/run.json"))


def test_a_wall_time_in_doubt_gets_pairs_in_a_process_of_its_own(tmp_path, monkeypatch):
    """Only a GPU gives rise to the doubt."""
    monkeypatch.setattr(choice, "is_clock_in_doubt", lambda score: not score.retimed)
    monkeypatch.chdir(tmp_path)
    for name, value in QUICK.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "train.py").write_text(VARYING.replace("step == 150", "step == 0"))
    settings = ({"size_asserts": False},)
    request = Request(("python", "train.py"), tmp_path / "work", torch_python(), settings, max_remedies=0)
    best = session.verify(request, print).best_variant
    assert (best.wall_retimed, best.confirmation.runs) == (True, 1)
    assert (len(best.wall_time_us.samples), best.wall_time_us.verdict) == (30, "better")


def test_a_setting_beats_the_scripts_own_and_its_changed_results_are_caught(tmp_path):
    script = f"TORCHINDUCTOR_CACHE_DIR=own-cache python {MLP} --dropout 0.5 --steps 32 --checkpoint saved.pt"
    setting = "size_asserts=False,fallback_random=True"
    words = ["--rounds", 1, "--steps", 4, "--set", setting, "--", "sh", "-c", f"{script}; touch uploaded"]
    result = verify(tmp_path, *words, status=1)
    variant = result.variants[1]

    assert (result.step, result.skipped_steps, result.timed_steps) == ("one optimizer step", 3, 4)
    assert [path.name for path in tmp_path.iterdir()] == [".kernlint-verify"]  # although it reached its end
    assert (variant.status, variant.took_effect, variant.code_changed) == ("measured", True, True)
    assert result.baseline.numerics.repeatable  # by seeding
    assert variant.numerics.verdict == "different" and "in higher precision" in variant.numerics.detail
    assert variant.wall_time_us.ratio and variant.peak_bytes.ratio and variant.compile_seconds
    asserts = {}
    for graph in tmp_path.glob(".kernlint-verify/variants/*/capture/graphs/*.py"):
        asserts.setdefault(graph.parts[-4] == "baseline", []).append(
            "assert_size_stride(" in graph.read_text()
        )
    assert asserts == {True: [True, True], False: [False, False]}  # forward and lazy backward


def test_two_ranks_switch_and_stop_at_the_same_step(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    (tmp_path / "steps").mkdir()
    program = [MLP, "--progress", "steps/", "--checkpoint", "saved.pt"]
    result = verify(
        tmp_path,
        "--writable=steps",
        "--steps=4",
        "--set",
        "realize_reads_threshold=9,triton.cudagraphs=True",
        "--",
        *torchrun,
        *program,
    )
    variant = result.variants[1]

    assert (result.ranks, variant.status, variant.method) == (2, "measured", "paired")
    assert variant.numerics.detail == "1 output and 2 gradients agree bit for bit"
    assert len({path.read_text() for path in tmp_path.glob("steps/*")}) == 1
    assert not (tmp_path / "saved.pt").exists()


def test_a_function_target_on_the_newest_torch_refuses_an_unknown_option(tmp_path):
    (tmp_path / "wandb.py").write_text("def init(mode):\n    return mode\n")
    (tmp_path / "bench.py").write_text(
        "import torch, wandb\n"
        "assert wandb.init(mode='online') == 'disabled'\n"
        "def build():\n"
        "    a = torch.randn(8, 8, requires_grad=True)\n"
        "    square = torch.compile(lambda a: a @ a)\n"
        "    return lambda: square(a).sum().backward()\n"
    )
    result = verify(tmp_path, "--skip", 2, "--set", "no_such_option=1", "bench.py:build", release="2.16")
    assert (result.skipped_steps, result.starts) == (2, 1)
    assert result.variants[1].time_verdict == "not applied"
    assert "has no setting no_such_option" in result.variants[1].detail


def test_the_probes_instruments(tmp_path):
    script = Path(__file__).with_name("instruments.py")
    env = {**os.environ, **QUICK, "PYTHONPATH": str(STARTUP_FOLDER)}
    found = json.loads(subprocess.check_output([torch_python(), script, tmp_path], env=env))

    assert found["strides_do_not_matter"] and found["random_stream_untouched"]
    assert found["peaks_beside_a_rewrite"] == [100, 150, 100]
    assert found["one_element_of_millions"] == pytest.approx(100, rel=1e-4)
    assert 0.007 < found["one_percent_noise"] < 0.014
    assert found["swap_changes_checksum"] and found["not_finite"] == 2
    assert found["steps"] == [{"gpu_time_us": us, "by_kernel_us": {"triton_a": 10.0}} for us in (15.0, 10.0)]
    assert found["widened"] == [0, 4, "torch.bfloat16"]
    assert found["peaks"] == [[100, 110, 100], [None, 100, None]]
    assert dict(found["turns"]) == {
        "starting": "run",
        "benchmarking while compiling": "wait",
        "compiling": "time",
        "timing": "wait",
        "ending": "run",
    }


REWRITTEN = """
import math, sys
sys.path[:0] = [{checks!r}, {programs!r}]
import harness, packed_lm, torch  # the harness starts Triton's interpreter
from kernlint_probe.rewrites import editor

editor.LEAST_GAIN_US = -math.inf
packed_lm.train("cpu", torch.float32, width=64, classes=96, length=16)
"""


JOINED = """
import logging, math, sys
sys.path.insert(0, {checks!r})
import harness, torch
from kernlint_probe.rewrites import editor

editor.LEAST_GAIN_US = -math.inf
body, head, log = torch.nn.Linear(16, 16), torch.nn.Linear(16, 48), logging.getLogger("model")

@torch.compile
def model(x, labels):
    logits = head(body(x))
    log.warning("the default loss is used")
    return torch.nn.functional.cross_entropy(logits, labels)

while True:
    model(torch.randn(8, 16), torch.randint(48, (8,))).backward()
"""


def test_a_variant_with_fewer_graphs_than_the_baseline_is_checked(tmp_path):
    (tmp_path / "train.py").write_text(JOINED.format(checks=str(ROOT / "tests" / "rewrites")))
    joined = verify(tmp_path, "--set", "rewrite=loss", "--", "python", "train.py").variants[1]
    assert (joined.status, joined.numerics.verdict) == ("measured", "within tolerance")
    assert list(tmp_path.glob(".kernlint-verify/variants/*/eager"))


def test_a_rewritten_model_with_dropout_and_lazy_logits_is_checked(tmp_path):
    paths = {"checks": str(ROOT / "tests" / "rewrites"), "programs": str(PROGRAMS / "training")}
    (tmp_path / "train.py").write_text(REWRITTEN.format(**paths))
    words = ["--set", "rewrite=attention,loss", "--set", "rewrite=convolution", "--", "python", "train.py"]
    _, rewritten, idle = verify(tmp_path, *words).variants

    assert (rewritten.status, rewritten.detail, idle.status) == ("measured", None, "not applied")
    assert rewritten.numerics.verdict == "within tolerance"
    assert rewritten.numerics.detail.startswith("with dropout off in both, of 2 outputs and")
