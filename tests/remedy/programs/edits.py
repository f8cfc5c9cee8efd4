"""`edits.py CODE`: what `store=`, `aten=` and settings do to a real torch on the CPU, as JSON."""

import json
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.graph import GraphLowering
from torch._inductor.utils import run_and_get_code

import kernlint
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.install import in_force

config.cpp.vec_isa_ok = False  # finding the vector instructions takes many compiles
config.cpp_cache_precompile_headers = False
config.compile_threads = 1


class Lookup(torch.nn.Embedding):
    def forward(self, index):
        return super().forward(index).cos()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Lookup(5, 4), torch.nn.Embedding(6, 4)

    def forward(self, index):
        rows = torch.nn.functional.silu(self.first(index))
        more = torch.nn.functional.silu(self.second(index))  # the line that a scope names
        return (rows * more).sum(1)


LINE = Net.forward.__code__.co_firstlineno + 2
NET, INDEX = Net(), torch.tensor([1, 4, 1])


def fix(**parts):
    return in_force(Change(**parts))


def step(model):
    NET.zero_grad()
    output = model(INDEX)
    output.sum().backward()
    return [output, NET.first.weight.grad, NET.second.weight.grad]


def compiled(**parts):
    """The forward's and the backward's wrapper under a fix. The caches stay on throughout."""
    torch._dynamo.reset()
    counters.clear()
    with fix(**parts) as matches:
        results, codes = run_and_get_code(step, torch.compile(NET))
    torch.testing.assert_close(results, step(NET))
    return {
        "aten": [re.findall(r"= torch\.ops\.aten\.(\w+)", code) for code in codes],
        "buffers": len(re.findall(r"buf\d+ = ", codes[0])),
        "lowered": matches.counts,
        "hit": bool(
            counters["aot_autograd"]["autograd_cache_hit"] or counters["inductor"]["fxgraph_cache_hit"]
        ),
    }


def seen():
    values = config.save_config_portable()  # what torch's cache keys are made from
    return [
        config.max_fusion_size,
        values["max_fusion_size"],
        torch._functorch.config.activation_memory_budget,
    ]


def settings():
    with ThreadPoolExecutor(1) as thread:
        report = [thread.submit(seen).result()]
        with fix(options={"max_fusion_size": 7, "activation_memory_budget": 0.5}):
            report += [seen(), thread.submit(seen).result()]
            with config.patch(max_fusion_size=9):
                report.append(seen())
        return [*report, seen(), thread.submit(seen).result()]


def warned(**arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernlint.apply(**arguments)
        kernlint.apply(**arguments)
    return [str(warning.message) for warning in caught]


def twins():
    """Two equal graphs, of which a scope holds one. A matmul generates no C++, which keeps this quick."""
    first = lambda a: a @ a  # noqa: E731
    second = lambda a: a @ a  # noqa: E731
    with fix(aten=[f"mm@edits.py:{second.__code__.co_firstlineno}"]):
        codes = [run_and_get_code(torch.compile(twin), torch.ones(4, 4))[1][0] for twin in (first, second)]
    return ["= torch.ops.aten.mm" in code for code in codes]


def main(global_settings):
    report = {"plain": compiled(), "settings": settings(), "twins": twins()}
    scoped = {
        "aten": ["embedding_dense_backward@first", "cos@Lookup", "sum@elsewhere.py:1"],
        "store": [f"silu@edits.py:{LINE}"],
    }
    report |= {"scoped": compiled(**scoped), "scoped again": compiled(**scoped), "plain again": compiled()}
    with config.patch(fx_graph_cache=False), torch._functorch.config.patch(enable_autograd_cache=False):
        report["plain, with no cache"] = compiled()
    report["no such op"] = warned(aten="no_such_op", options={"max_fusion_size": 3})
    with mock.patch.object(GraphLowering, "call_function", lambda self, node: None):
        report["changed torch"] = warned(store="cos")
    report["after warnings"] = config.max_fusion_size
    exec(global_settings, {})
    report["as fix writes them"] = ThreadPoolExecutor().submit(seen).result()
    kernlint.apply(store="erf")
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
