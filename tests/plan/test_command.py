"""`kernlint plan` on a real program."""

import json
from pathlib import Path

import pytest

from tests.support import run_kernlint, torch_python

pytestmark = pytest.mark.torch
LOGITS = 1024 * 65536 * 2  # of one row of the batch


def planned(*flags, more=()):
    command = ["python", Path(__file__).with_name("train.py"), "{BATCH}", *more]
    done = run_kernlint("plan", "--python", torch_python(), "--format", "json", *flags, "--", *command)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["plans"][0]


def test_the_answer_is_captured_and_its_cure_lets_more_fit():
    plan = planned("--gpu", "l4", "--vary", "BATCH=72,144")
    fitting, over = plan["points"]
    assert (plan["largest"], fitting["fits"], over["fits"], over["captured"]) == (72, True, False, True)
    assert 72 * LOGITS < fitting["peak_bytes"] < fitting["needed_bytes"] < plan["card_bytes"]
    assert over["step_us"] == pytest.approx(2 * fitting["step_us"], rel=0.05) and 0.2 < over["mfu"] < 1
    assert (plan["cure"]["rewrite"], plan["cure"]["largest"]) == (["loss"], 144)


def test_ranks_take_memory_and_time_and_a_failure_is_no_full_card():
    plan = planned("--gpu", "h100", "--world-size", 8, "--vary", "BATCH=2,3", more=["--most", 2])
    fitting, failed = plan["points"]
    assert (plan["world_size"], plan["largest"], plan["limited_by"]) == (8, 2, "failure")
    assert failed["fits"] is None and "more than the data holds" in failed["failure"]
    assert "NCCL's buffers" in plan["memory"]["overhead"] and fitting["communication_us"] > 0
    assert any("no measurement" in text for text in plan["assumptions"])
