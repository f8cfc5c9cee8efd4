"""Runs the CUDA code of cases on the CPU, under Triton's interpreter, and holds the results against eager.

    python interpreter.py CASE.log...

It needs the torch release that wrote the logs. Each kernel gets one of Inductor's own launch configs. Blocks
run one after another, first forwards and then backwards: a GPU may take either order. Buffers start as NaN
and lie in a field of it, so that a read of the wrong place shows.
"""

import os

os.environ["TRITON_INTERPRET"] = "1"

import contextlib
import itertools
import json
import math
import re
import runpy
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
from triton.runtime import interpreter

sys.path.insert(0, str(Path(__file__).parents[2] / "fixtures" / "programs" / "wrong_results"))

from case import CASES, count_wrong
from run import RELEASE

GUARD = 1 << 16  # elements on each side of a buffer
SCRATCH = tempfile.TemporaryDirectory()  # Triton reads a kernel's source from its file
FILE_NUMBERS = itertools.count()
ON_THE_CPU = {
    r"AsyncCompile\(\)": "compiler",
    r"assert_\w+\(.*rng_state'\)": "pass",  # the CPU's generator has a longer state
    r"from torch._C import _cuda_getCurrentRawStream as get_raw_stream": "get_raw_stream = int",
    r"torch._C._dynamo.guards._empty_strided_cuda": "allocate",
    r"torch.cuda._DeviceGuard|torch.cuda.set_device": "nullcontext",
    r"device\(type='cuda', index=0\)": "device('cpu')",
    r"torch.ops.higher_order.graphsafe_run_with_rng_state": "run_with_seed",
}


class Kernel:
    """Stands in for Inductor's autotuner."""

    backwards = False

    def __init__(self, function, configs, signature, meta):
        self.function, self.signature, self.meta = function, signature, meta
        self.config = max(configs, key=lambda config: config.kwargs.get("XBLOCK", 1))  # the fewest blocks

    def run(self, *args, stream):
        blocks = {name: size for name, size in self.config.kwargs.items() if name in self.function.arg_names}
        named = dict(zip(self.function.arg_names, args, strict=False))
        grid = triton_heuristics.GridExpr.from_meta(self.meta, self.config).eval_slow(named)
        self.function[grid](*itertools.starmap(self.as_declared, named.items()), **blocks)

    def as_declared(self, name, value):
        """The interpreter would give a size the least type that holds it."""
        if self.signature.get(name) != "i64":
            return value
        return tl.tensor(interpreter.TensorHandle(np.array([value], np.int64), tl.int64), tl.int64)


def by_torch(function):
    """A Triton function that torch computes."""

    def call(*args):
        blocks = [arg for arg in args if isinstance(arg, tl.tensor)]
        values = (torch.tensor(arg.handle.data) if isinstance(arg, tl.tensor) else arg for arg in args)
        data = function(*values).numpy()
        dtype = tl.int1 if data.dtype == bool else blocks[0].dtype
        kind = tl.block_type(dtype, list(data.shape)) if any(block.shape for block in blocks) else dtype
        return tl.tensor(interpreter.TensorHandle(data, dtype), kind)

    return call


class Libdevice:
    """The interpreter has none."""

    def __getattr__(self, name):
        return by_torch(getattr(torch, {"nearbyint": "round"}.get(name, name)))


def install():
    builder = interpreter.InterpreterBuilder
    set_block, atomic, patch_tensor = (
        builder.set_grid_idx,
        builder.create_atomic_rmw,
        interpreter._patch_lang_tensor,
    )

    patched_for = set()

    def set_block_in_order(self, *block):
        mirrored = (size - 1 - at for size, at in zip(self.grid_dim, block, strict=True))
        set_block(self, *(mirrored if Kernel.backwards else block))

    def broadcast_atomic(self, op, pointer, value, mask, *rest):
        def spread(handle):
            return interpreter.TensorHandle(
                np.broadcast_to(handle.data, pointer.data.shape).copy(), handle.dtype
            )

        return atomic(self, op, pointer, spread(value), spread(mask), *rest)

    def patch_index(tensor, scope):  # numpy 2.4 refuses int() of an array with one element
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def call_helper(self, *args, **kwargs):  # as shipped, it patches the language anew on each call
        if self.fn.__module__ not in patched_for:
            patched_for.add(self.fn.__module__)
            interpreter._patch_lang(self.fn)
        return self.rewrite()(*args, **kwargs)

    def autotune(size_hints, configs, triton_meta, inductor_meta, **_):
        return lambda function: Kernel(function, configs, triton_meta["signature"], inductor_meta)

    builder.set_grid_idx, builder.create_atomic_rmw = set_block_in_order, broadcast_atomic
    interpreter._patch_lang_tensor = patch_index
    interpreter.InterpretedFunction.__call__ = call_helper
    triton_heuristics.cached_autotune = autotune
    triton_helpers.set_driver_to_gpu, triton_helpers.libdevice = lambda: None, Libdevice()
    # The interpreter would go through these one element at a time.
    triton_helpers.max2, triton_helpers.min2 = by_torch(torch.amax), by_torch(torch.amin)
    np.seterr(all="ignore")


def execute(source):
    path = Path(SCRATCH.name, f"module_{next(FILE_NUMBERS)}.py")
    path.write_text(source)
    compiler = SimpleNamespace(triton=lambda name, source, **_: execute(source)[name], wait=lambda _: None)
    helpers = {each.__name__: each for each in (allocate, run_with_seed, contextlib.nullcontext)}
    return runpy.run_path(str(path), {"compiler": compiler, **helpers})


def allocate(shape, strides, dtype):
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    field = torch.full((span + 2 * GUARD,), math.nan if dtype.is_floating_point else 1, dtype=dtype)
    return field[GUARD:].as_strided(shape, strides)


def run_with_seed(op, *args, rng_state, **kwargs):
    with torch.random.fork_rng([]):
        torch.manual_seed(rng_state)
        return op(*args, **kwargs)


class Graph:
    def __init__(self, source):
        for pattern, replacement in ON_THE_CPU.items():
            source = re.sub(pattern, replacement, source)
        self.source, self.call = source, execute(source)["call"]

    def __call__(self, *args):
        """A checkpoint's generator states come last. Both passes get the same seeds for them."""
        states = len(set(re.findall(r"wd_rng_state_\d+", self.source)))
        return self.call([*(arg.detach() if torch.is_tensor(arg) else arg for arg in args), *range(states)])

    def tangents(self, gradients):
        strides = re.findall(r"tangents_\d+ = rand_strided\(\(.*?\), \((.*?)\)", self.source)
        for gradient, listed in zip(gradients, strides, strict=True):
            steps = [int(step) for step in re.findall(r"\d+", listed)]
            yield gradient.new_empty_strided(gradient.shape, steps).copy_(gradient)


def backend_of(forward, backward=None):
    """A backend for torch.compile that runs these graphs. Dynamo then puts the arguments in order."""

    def backend(module, _):
        outputs = [node.meta["example_value"] for node in module.graph.output_node().args[0]]
        learns = [output.requires_grad for output in outputs]

        class Step(torch.autograd.Function):
            @staticmethod
            def forward(context, *args):
                returned = forward(*args)
                results, saved = returned[: len(outputs)], returned[len(outputs) :]
                context.saved = sorted(saved, key=torch.is_tensor)  # sizes come first
                return tuple(results)

            @staticmethod
            def backward(context, *gradients):
                return backward(*context.saved, *backward.tangents(itertools.compress(gradients, learns)))

        return Step.apply if backward else forward

    return backend


def graphs_in(log):
    code = "\n".join(re.findall(r"\[__output_code\] ?(.*)", log))
    return map(Graph, re.findall(r"^Output code: \n(.*?)^Output code written", code, re.M | re.S))


def wrong_elements(case, log):
    expected, backend = case.run(case.function, "cpu"), backend_of(*graphs_in(log))
    with case.compiled(backend) as compiled:
        for Kernel.backwards in (False, True):
            if wrong := count_wrong(case.run(compiled, "cpu"), expected):
                return wrong
    return 0


if __name__ == "__main__":
    install()
    for path in map(Path, sys.argv[1:]):
        case = CASES[path.stem]
        wrong = wrong_elements(case, path.read_text())
        verdict = {"case": path.stem, "rule": case.rule, "wrong": wrong, "known": RELEASE in case.wrong_in}
        print(json.dumps(verdict), flush=True)
