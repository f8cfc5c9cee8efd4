"""A user's tests."""

import pytest
import torch

import kernlint

square = torch.compile(lambda x: x @ x)


def test_context_manager():
    with kernlint.capture() as run:
        for _ in range(3):
            square(torch.ones(4, 4))
    torch.compile(lambda x: x @ x @ x)(torch.ones(4, 4))
    [graph] = run.report.graphs
    assert (graph.run.calls_per_step, graph.run.compile_site is None, run.findings) == (1, True, ())


def test_clean(kernlint_capture):
    square(torch.ones(4, 4))  # compiled by the test before
    assert len(kernlint_capture.report.graphs) == 1


@pytest.mark.kernlint(select=["mix-order-overfusion"])
def test_with_a_finding(kernlint_capture):
    kernlint_capture.add_target("targets.py:tall_norm", gpu="h100")
    with open("/proc/self/maps") as libraries:
        assert "device.so" not in libraries.read()  # the stand-in for CUDA stayed in the child


def test_compiles_nothing(kernlint_capture):
    assert torch.ones(2).sum() == 2
