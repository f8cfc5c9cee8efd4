"""`check` does not pass a program of which it saw only a part."""

import json
from pathlib import Path

import pytest

from tests.support import run_kernlint, torch_python

pytestmark = pytest.mark.torch

START = "import threading, torch\nstep = torch.compile(torch.sin)\nx = torch.ones(8, device='cuda')\n"
IN_A_THREAD = """
thread = threading.Thread(target=lambda: step(x)[x.normal_() > 0])
thread.start(), thread.join()
"""
LATE = """
evaluate = torch.compile(lambda a: a @ a)
for number in range(1, 2001):
    evaluate(x) if number == 1000 else step(x)
"""


def check(program):
    Path("train.py").write_text(START + program)
    Path("kernlint.toml").write_text('targets = ["python train.py"]\ngpu = "h100"')
    done = run_kernlint("check", "--python", torch_python(), "--format", "json")
    return done.returncode, json.loads(done.stdout)


def test_a_thread_that_dies_for_lack_of_a_gpu():
    status, report = check(IN_A_THREAD)
    assert (status, "train.py:5" in str(report["skipped"])) == (2, True)


def test_a_function_that_never_ran_is_named():
    assert "train.py:5" in str(check(LATE)[1]["assumptions"])
