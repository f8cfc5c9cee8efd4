"""The candidates are the ones that torch itself derives."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.launch.cases import our_candidates, random_cases
from tests.support import torch_python


@pytest.mark.torch
@pytest.mark.parametrize("version", [(2, 11), (2, 16)])
def test_candidates_equal_torchs_own(version):
    cases = random_cases(4000, version)
    command = [torch_python("{}.{}".format(*version)), Path(__file__).with_name("ask_torch.py")]
    asked = subprocess.run(command, input=json.dumps(cases), capture_output=True, text=True)
    assert asked.returncode == 0, asked.stderr
    answered = [
        (case, answer) for case, answer in zip(cases, json.loads(asked.stdout), strict=True) if answer
    ]
    assert len(answered) > 0.95 * len(cases)
    for case, answer in answered:
        assert our_candidates(case, version) == answer, case
