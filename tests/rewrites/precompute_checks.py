"""rewrite=precompute against float64 eager code."""

import torch
from harness import DEVICE, assert_as_exact, main, rewriting, rewritten


def rotate(x, angles):
    cos, sin = (each.to(x.dtype)[:, None] for each in (angles.cos(), torch.sin(angles) * 1.5))
    return x * cos + x.flip(-1) * sin


def inputs(length, heads=8):
    return torch.randn(length, heads, 16, device=DEVICE).requires_grad_(), torch.randn(
        length, 16, device=DEVICE
    )


def check_rotary_tables_at_any_length():
    with rewriting("precompute") as sites:
        compiled = torch.compile(rotate, dynamic=True)
        for length in (5, 33):
            assert_as_exact(rotate, compiled, *inputs(length))
    assert [summary.split()[0] for summary in rewritten(sites)] == ["cos", "sin"], sites


def check_integers_and_near_misses():
    x, angles = inputs(6)

    def in_place(x, angles):
        table = angles.clone()
        view = table[:, None]
        table.cos_()
        return x * view

    for function, given, count in (
        (lambda x, at: x * at.log()[:, None, None], (x, torch.arange(1, 7, device=DEVICE)), 1),
        (rotate, (x, angles.clone().requires_grad_()), 0),
        (rotate, inputs(6, heads=1), 0),
        (in_place, (x, angles), 0),
    ):
        with rewriting("precompute") as sites:
            assert_as_exact(function, torch.compile(function), *given)
        assert len(rewritten(sites)) == count, sites


if __name__ == "__main__":
    main(globals())
