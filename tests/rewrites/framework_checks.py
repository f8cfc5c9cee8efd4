"""What every rewrite shares: scopes, torch's caches, a program's own pass, and faults."""

import contextlib
import math
import os
import tempfile
import warnings
from unittest import mock

import torch
from harness import DEVICE, assert_as_exact, main, rewriting, rewritten
from torch._dynamo.utils import counters

from kernlint.probe.changes.change import Change
from kernlint.probe.changes.install import in_force
from kernlint.probe.rewrites import attention, editor


class Attend(torch.nn.Module):
    def forward(self, x):
        return (x @ x.mT).softmax(-1) @ x


class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Attend(), Attend()

    def forward(self, x):
        x = self.first(x)
        return self.second(x)


def inputs():
    return torch.randn(2, 2, 24, 8, device=DEVICE).mul(0.3).requires_grad_()


def check_scopes():
    line = Twice.forward.__code__.co_firstlineno + 1
    for scope, count in (
        ("", 2),
        ("@second", 1),
        (f"@framework_checks.py:{line}", 1),
        ("@Attend", 2),
        ("@third", 0),
    ):
        with rewriting(f"attention{scope}") as sites:
            torch.compile(Twice())(inputs())
        assert len(sites) == len(rewritten(sites)) == count, (scope, sites)


def check_caches_keep_plain_and_rewritten_graphs_apart():
    def attend(q, k, v, mask):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)

    def run(change):
        torch.compiler.reset()
        counters.clear()
        with change and in_force(change) or contextlib.nullcontext():
            compiled = torch.compile(attend)
            compiled(*given)
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
                compiled(*given)
        is_rewritten = any(event.key == "kernlint::attention" for event in profile.key_averages())
        return is_rewritten, counters["aot_autograd"]["autograd_cache_hit"]

    given = (*(inputs().detach() for _ in range(3)), torch.rand(24, 24, device=DEVICE) < 0.9)
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache),
        mock.patch.object(editor, "LEAST_GAIN_US", -math.inf),
    ):
        change = Change(rewrite=["attention"])
        assert [run(each) for each in (None, change, None, change)] == [
            (False, 0),
            (True, 0),
            (False, 1),
            (True, 1),
        ]


def check_the_programs_own_pass_still_runs():
    seen = []
    options = {"pre_grad_custom_pass": lambda graph: seen.append(len(graph.nodes))}
    with rewriting("attention", inductor=True) as sites, torch.no_grad():
        torch.compile(Attend(), options=options)(inputs())
    assert seen and len(rewritten(sites)) == 1, (seen, sites)


def check_a_fault_leaves_the_site_alone():
    with (
        mock.patch.object(attention.functions, "_alike", side_effect=KeyError("made up")),
        mock.patch.object(editor, "LEAST_GAIN_US", -math.inf),
        warnings.catch_warnings(record=True) as caught,
        contextlib.suppress(AssertionError),
        rewriting("attention") as sites,
    ):
        assert_as_exact(Attend(), torch.compile(Attend()), inputs())
        sites.append({"rewritten": False, "summary": "the results agree"})
    assert [site["summary"] for site in sites] == [
        "kernlint failed on it: KeyError('made up')",
        "the results agree",
    ]
    assert any("left a site" in str(each.message) for each in caught)


def check_transforms_are_left_alone():
    for transform in (torch.vmap(Attend()), torch.func.grad(lambda x: Attend()(x).sum())):
        with rewriting("attention") as sites:
            assert_as_exact(transform, torch.compile(transform), inputs().detach())
        assert not rewritten(sites), sites


if __name__ == "__main__":
    main(globals())
