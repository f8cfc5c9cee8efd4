"""A plan compiles the kernels that are estimated to spill, and no others."""

import sys

import pytest

import kernlint
from tests.support import dump, torch_python, truth


def step_of(name, python):
    report = kernlint.analyze(dump(name), gpu="h200", compile="spilling", python=python)
    return report.program.step.gpu_us, [text for text in report.assumptions if "far longer" in text]


@pytest.mark.torch
def test_the_step_has_the_time_of_the_real_spill():
    us, doubts = step_of("tall_rmsnorm_8192", torch_python())
    assert us == pytest.approx(1000 * truth("tall_rmsnorm_8192")["gpu_busy_ms"], rel=0.15) and not doubts


def test_triton_is_missed_only_where_a_kernel_spills():
    [doubt] = step_of("tall_rmsnorm_8192", sys.executable)[1]
    assert "needs Triton" in doubt
    assert step_of("rmsnorm_2048", sys.executable)[1] == []
