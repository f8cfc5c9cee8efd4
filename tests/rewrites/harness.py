"""For the checks in this folder. They run on a GPU if there is one, or else in Triton's interpreter."""

import contextlib
import math
import os
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
sys.path.insert(0, str(Path(__file__).parents[2]))

from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402
from triton.runtime import interpreter  # noqa: E402

from kernlint.probe.changes.change import Change  # noqa: E402
from kernlint.probe.changes.install import in_force  # noqa: E402
from kernlint.probe.changes.rewrite import SITES  # noqa: E402
from kernlint.probe.rewrites import editor  # noqa: E402

NARROW = torch.bfloat16 if DEVICE == "cuda" else torch.float16  # the interpreter has no bfloat16 arithmetic


def _index_by_item(tensor, scope, patch=interpreter._patch_lang_tensor):
    """Triton 3.6 takes a loop's bound from an array with `int()`, which NumPy 2.4 refuses."""
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


interpreter._patch_lang_tensor = _index_by_item


@contextlib.contextmanager
def rewriting(*names, any_size=True, inductor=False):
    """Yields the sites of all that `torch.compile` compiles inside it. Inductor runs only on request."""
    from torch._dynamo.backends.debugging import aot_eager
    from torch._inductor import compile_fx

    sites, lower = [], compile_fx._maybe_wrap_and_compile_fx_main

    def spy(module, inputs, *args, **kwargs):
        compiled = lower(module, inputs, *args, **kwargs) if inductor else aot_eager(module, inputs)
        sites.extend(module.meta.get(SITES, ()))  # only now, since Dynamo may have been told to start again
        return compiled

    torch.compiler.reset()
    with (
        warnings.catch_warnings(),
        mock.patch.object(editor, "LEAST_GAIN_US", -math.inf if any_size else editor.LEAST_GAIN_US),
        mock.patch.object(compile_fx, "_maybe_wrap_and_compile_fx_main", spy),
        in_force(Change(rewrite=list(names))),
    ):
        yield sites
    assert not [site for site in sites if "kernlint failed" in site["summary"]], sites


def rewritten(sites):
    return [site["summary"] for site in sites if site["rewritten"]]


def left_alone(sites):
    return [site["summary"] for site in sites if not site["rewritten"]]


def results(function, inputs, widen=False):
    """The outputs, and the gradients of a fixed random sum of them."""

    def fresh(tensor):
        wide = tensor.double() if widen and tensor.is_floating_point() else tensor
        copy = (
            wide.detach().as_strided(wide.shape, wide.stride())
            if 0 in wide.stride()
            else wide.detach().clone()
        )
        return copy.requires_grad_(tensor.requires_grad)

    inputs = tree_map_only(torch.Tensor, fresh, inputs)
    outputs = [each for each in tree_leaves(function(*inputs)) if isinstance(each, torch.Tensor)]
    ends = [each for each in outputs if each.requires_grad]
    leaves = [each for each in tree_leaves(inputs) if getattr(each, "requires_grad", False)]
    random = torch.Generator().manual_seed(0)
    weights = [torch.randn(each.shape, generator=random).bfloat16().to(each) for each in ends]
    gradients = torch.autograd.grad(ends, leaves, weights, materialize_grads=True) if ends else ()
    return [each.detach() for each in (*outputs, *gradients)]


def assert_as_exact(function, compiled, *inputs):
    """Each result of `compiled` is about as near to float64 eager code's as that of `function` itself."""
    exact, plain, ours = results(function, inputs, True), results(function, inputs), results(compiled, inputs)
    for at, (truth, theirs, mine) in enumerate(zip(exact, plain, ours, strict=True)):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype), f"result {at}"
        known = theirs.isfinite() & truth.isfinite()
        assert mine[known].isfinite().all(), f"result {at} is not finite"
        error, allowed = (float((each.double() - truth)[known].norm()) for each in (mine, theirs))
        size = float(truth[known].norm()) or 10 * float(
            exact[0].double().nan_to_num().norm()
        )  # terms may cancel
        rounding = torch.finfo(mine.dtype).eps * size if mine.is_floating_point() else 0
        assert error <= 2 * allowed + 2 * rounding + 1e-12, (
            f"result {at} is {error:.2e} off; eager {allowed:.2e}"
        )


def main(checks):
    """Runs the functions named `check_*`, or those on the command line."""
    failed = 0
    for name in sys.argv[1:] or [name for name in checks if name.startswith("check_")]:
        torch.manual_seed(0)
        try:
            checks[name]()
            print(f"passed {name}", flush=True)
        except Exception:
            failed += 1
            print(f"FAILED {name}\n{traceback.format_exc()}", flush=True)
    sys.exit(bool(failed))
