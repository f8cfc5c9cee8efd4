"""`capture --gpu -- COMMAND`: unmodified scripts on a machine that has no GPU."""

import json
from pathlib import Path

import pytest

import kernlint
from tests.capture.helpers import copy_program, marked
from tests.support import run_kernlint, torch_python

pytestmark = pytest.mark.torch
RECIPES = [
    *("scalars", "true_values", "shapes", "loaders", "own_kernels_and_graphs"),
    *("frozen_weights", "collectives", "sharded_from_meta", "checkpoints"),
]


def capture(release, *words):
    options = ["-o", "run", "--gpu", "h100", "--python", torch_python(release)]
    return run_kernlint("capture", *options, *words, timeout=600)


def test_an_endless_script_under_torchrun_stops_by_itself_and_changes_no_file():
    program = copy_program("endless.py")
    Path("out/step-0").mkdir(parents=True)
    for name in ("out/best.pt", "out/step-0/model.pt"):
        Path(name).write_text("a week of training")
    Path("train.sh").write_text(f"LD_PRELOAD= torchrun --nnodes 2 --nproc-per-node 4 {program}\n")

    done = capture("2.11", "--", "sh", "train.sh")

    assert done.returncode == 0 and "probe fault" not in done.stderr, done.stderr
    assert " steps, once compilation had settled; a step is one optimizer step" in done.stderr
    files = {str(path): path.read_text() for path in Path("out").rglob("*.pt")}
    assert files == dict.fromkeys(("out/best.pt", "out/step-0/model.pt"), "a week of training")
    report = kernlint.analyze("run")
    assert report.complete
    assert [graph.run.calls_per_step for graph in report.graphs] == [0, 0, 1, 1]
    for said in (
        "this is rank 0 of 8",
        f"{marked(program, 'check')} reads a value",
        f"{marked(program, 'log')} reads a value",
        f"were not written: out/best.pt, out/step-{report.program.whole_step.steps_watched - 1}/",
        "were left in place: out/step-0",
    ):
        assert said in done.stderr and any(said in text for text in report.assumptions)


@pytest.mark.parametrize(("release", "more"), [("2.11", ["transformers_model"]), ("2.16", [])])
def test_the_usual_recipes_work(release, more):
    program = copy_program("recipes.py")
    done = capture(release, "--world-size", 4, "--steps", 99, "--", "python", program, *RECIPES, *more)
    assert done.stdout.splitlines() == [f"passed {name}" for name in (*RECIPES, *more)], done.stderr
    assert "probe fault" not in done.stderr, done.stderr
    # One recipe catches the errors of sizes that only a GPU could give.
    assert done.returncode == 2 and "went on after an error that a GPU would not give" in done.stderr
    for comment in ("item", "format", "nan", "stop"):
        assert f"assumed: {marked(program, comment)} reads a value" in done.stderr
    assert marked(program, "true") not in done.stderr
    assert f"{marked(program, 'sharded')} saves a distributed checkpoint, which was not" in done.stderr
    assert not any(Path(name).exists() for name in ("best.pt", "sharded", "model"))


def test_check_takes_a_command_and_a_failure_is_never_a_pass():
    Path("train.py").write_text(
        "import os, sys, torch\n"
        "x = torch.compile(torch.sin)(torch.randn(int(os.environ['ROWS']), device='cuda'))\n"
        "x[x > 0]\n"
    )
    target = "ROWS=8 sh -c 'python train.py | cat'"  # the pipe hides the status
    Path("kernlint.toml").write_text(f'targets = [{json.dumps(target)}]\ngpu = "h100"')
    done = run_kernlint("check", "--python", torch_python())
    assert done.returncode == 2
    assert "train.py:3 needs the values of a tensor to decide a shape" in done.stderr


def test_a_loop_that_runs_eagerly_stops_too():
    Path("serve.py").write_text(
        "import torch\n"
        "@torch.compile\n"
        "def answer(x):\n"
        "    for _ in range(2):\n"
        "        torch._dynamo.graph_break()\n"
        "while True:\n"
        "    answer(torch.ones(8, device='cuda'))\n"
    )
    done = capture("2.16", "--", "python", "serve.py")
    assert done.returncode == 0 and "serve.py:5: answer runs eagerly" in done.stderr, done.stderr
