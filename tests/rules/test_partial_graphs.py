"""No rule may fail on a graph of which less is known, or that is for another device."""

from dataclasses import replace

import pytest

from kernlint.analysis.program import ProgramAnalysis
from kernlint.engine.findings import run_rules
from kernlint.engine.registry import choose_rules
from kernlint.model.device import Device
from kernlint.model.graph import Call, Launch, Tensor
from kernlint.rule import grouped
from tests.rules.support import CASES, EXPECTED
from tests.support import DUMPS, analyzed, dump

# Every variant, and for each rule one other spelling and the smallest of its cases.
NAMES = sorted(f"variants/{path.name.removesuffix('.log.xz')}" for path in (DUMPS / "variants").glob("*.xz"))
NAMES += {row["rule"]: row["dump"] for row in reversed(EXPECTED) if row["severity"] == "warning"}.values()
NAMES += [
    min((case["fires_on"] for case in cases), key=lambda name: dump(name).stat().st_size)
    for cases in grouped(CASES, lambda case: case["rule"]).values()
]


def with_layouts(graph, change):
    """`change` gives the fields to replace in a buffer or a tensor."""

    def changed(value):
        if isinstance(value, Tensor):
            return replace(value, **change(value))
        return tuple(map(changed, value)) if isinstance(value, tuple) else value

    def step_with(step):
        if isinstance(step, Launch):
            tensors = {name: changed(tensor) for name, tensor in step.tensors.items()}
            return replace(step, tensors=tensors, scalars=dict.fromkeys(step.scalars))
        if isinstance(step, Call):
            return replace(
                step, args=changed(step.args), reads=changed(step.reads), writes=changed(step.writes)
            )
        return step

    return replace(
        graph,
        buffers=tuple(replace(b, **change(b), bytes=None if b.id % 2 else b.bytes) for b in graph.buffers),
        steps=tuple(map(step_with, graph.steps)),
        inputs={name: changed(tensor) for name, tensor in graph.inputs.items()},
    )


def on_cpu(graph):
    return replace(
        graph, device=Device("cpu"), buffers=tuple(replace(b, device="cpu") for b in graph.buffers)
    )


DAMAGE = {
    "no shapes": lambda g: with_layouts(g, lambda t: {"shape": None, "strides": None}),
    "no strides": lambda g: with_layouts(g, lambda t: {"strides": None}),
    "no dtypes": lambda g: with_layouts(g, lambda t: {"dtype": None}),
    "unknown batch": lambda g: with_layouts(g, lambda t: {"shape": t.shape and (None, *t.shape[1:])}),
    "unknown strides": lambda g: with_layouts(
        g, lambda t: {"strides": t.strides and (None,) * len(t.strides)}
    ),
    "empty tensors": lambda g: with_layouts(g, lambda t: {"shape": t.shape and (0,) * len(t.shape)}),
    "no kernels": lambda g: replace(g, kernels=(), complete=False),
    "first kernel skipped": lambda g: replace(g, kernels=g.kernels[1:]),
    "opaque kernels": lambda g: replace(g, kernels=tuple(replace(k, opaque="unknown") for k in g.kernels)),
    "no wrapper": lambda g: replace(g, has_wrapper=False, buffers=(), steps=(), inputs={}, outputs=()),
    "cut off": lambda g: replace(g, steps=g.steps[: len(g.steps) * 2 // 3], outputs=(), complete=False),
    "rocm": lambda g: replace(g, device=Device("hip", "gfx90a", warp_size=64)),
    "cpu": on_cpu,
}


def run(name, damage):
    graphs = [damage(graph) for graph in analyzed(name).graphs]
    return run_rules(
        ProgramAnalysis(graphs, dict.fromkeys(graph.id for graph in graphs)), choose_rules(None, (), {})
    )


@pytest.mark.parametrize("damage", DAMAGE)
def test_no_rule_fails(damage):
    assert [(name, item.reason) for name in NAMES for item in run(name, DAMAGE[damage])[1]] == []


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("masked_sum", "host-sync"),
        ("small_tensors", "tiny-kernels"),
        ("complex_rotary", "aten-fallback"),
        ("residual_norm.fallback", "unfused-norm"),
    ],
)
def test_what_was_measured_on_a_gpu_is_no_warning_on_a_cpu(name, rule):
    def warns(damage):
        return any(f.rule == rule and f.reaches("warning") for f in run(name, damage)[0])

    assert warns(DAMAGE["rocm"])
    assert not warns(on_cpu)
