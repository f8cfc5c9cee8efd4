"""How far a model's gradients are from float32's, as it is and with every rewrite in force.

    python benchmarks/rewrites_gradients.py PROGRAM...

Run it on a GPU. Dropout is off, and the ops run one by one, so that only the rewrites differ.
"""

import copy
import statistics
import sys

import torch
from rewrites import PROGRAMS, Turns
from torch._dynamo.backends.debugging import aot_eager
from torch.utils._pytree import tree_map_only

from kernlint.probe.changes.rewrite import REWRITES, SITES, Rewrite
from kernlint.probe.rewrites.passes import compile_rewritten

sys.path.append(str(PROGRAMS))
import fleet_programs

turns, sites = Turns(), []
NEGLIGIBLE = 1e-4  # of the largest gradient. One that is smaller is mostly rounding error


def backend(module, inputs):
    compiled = compile_rewritten(module, Rewrite.parse(list(REWRITES)), lambda: aot_eager(module, inputs))
    sites.extend(site for site in module.meta[SITES] if site["rewritten"])
    return lambda *args: (turns.take(), compiled(*args))[1]


def compare(model, *args, autocast=True, loss=lambda out: out.loss, **kwargs):
    """It stands in for the fleet's `train`."""

    def gradients(model, run, autocast, args, kwargs):
        with torch.autocast("cuda", torch.bfloat16, autocast):
            value = loss(run(*args, **kwargs))
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        found = torch.autograd.grad(value, trained, materialize_grads=True)
        return [value.detach().float(), *found]

    ours = gradients(model.eval(), torch.compile(model, backend=backend), autocast, args, kwargs)
    plain = gradients(model, model, autocast, args, kwargs)
    wide = copy.deepcopy(model).float()
    inputs = tree_map_only(torch.Tensor, lambda t: t.float() if t.is_floating_point() else t, (args, kwargs))
    exact = gradients(wide, wide, False, *inputs)
    least = NEGLIGIBLE * max(each.norm() for each in exact[1:])
    cells = []
    for found in (plain, ours):
        pairs = zip(found[1:], exact[1:], strict=True)
        errors = [
            float((mine - truth).norm() / truth.norm()) for mine, truth in pairs if truth.norm() > least
        ]
        cells.append(
            f"loss {abs(found[0] / exact[0] - 1):.1e}, "
            f"median {statistics.median(errors):.1e}, worst {max(errors):.1e}"
        )
    return cells


if __name__ == "__main__":
    fleet_programs.train = compare
    turns.install()
    for name in sys.argv[1:]:
        torch.compiler.reset()
        torch.manual_seed(0)
        sites.clear()
        as_it_is, rewritten = getattr(fleet_programs, name)()
        turns.give()
        print(f"{name}, {len(sites)} sites. As it is: {as_it_is}. Rewritten: {rewritten}", flush=True)
