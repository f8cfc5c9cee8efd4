"""Runs each `*_checks.py` in one process for each torch release, and reports its checks singly."""

import functools
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import torch_python

CHECKS = [
    (file.name, name)
    for file in sorted(Path(__file__).parent.glob("*_checks.py"))
    for name in re.findall(r"(?m)^def (check_\w+)", file.read_text())
]


@functools.cache
def run(file, release):
    command = [torch_python(release), Path(__file__).parent / file]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


@pytest.mark.torch
@pytest.mark.parametrize("release", ["2.11", "2.16"])
@pytest.mark.parametrize(("file", "name"), CHECKS)
def test_rewrite(file, name, release):
    output = run(file, release)
    assert f"passed {name}\n" in output, output[max(0, output.find(f"FAILED {name}\n")) :]
