"""rewrite=recompute: the same results, with one tensor fewer saved."""

import torch
import torch.nn.functional as F
from harness import DEVICE, NARROW, assert_as_exact, left_alone, main, rewriting, rewritten


def gated(gate, up, weight):
    return F.linear(F.silu(gate) * up, weight)


def inputs(width=2048, trains=True):
    shapes = (6, 24), (6, 24), (width, 24)
    gate, up, weight = (torch.randn(shape, device=DEVICE, dtype=NARROW) for shape in shapes)
    return gate.requires_grad_(), up.requires_grad_(), weight.requires_grad_(trains)


def check_the_product_is_not_saved():
    counts = []
    for names in ((), ("recompute",)):
        with rewriting(*names):
            result = torch.compile(gated)(*inputs())
            counts.append(sum(each.shape == (6, 24) for each in result.grad_fn.saved_tensors))
            assert_as_exact(gated, torch.compile(gated), *inputs())
    assert counts[1] == counts[0] - 1, counts


def check_near_misses():
    for given, reasons in ((inputs(width=64), 1), (inputs(trains=False), 0)):
        with rewriting("recompute") as sites:
            torch.compile(gated)(*given)
        assert not rewritten(sites) and len(left_alone(sites)) == reasons, sites


if __name__ == "__main__":
    main(globals())
