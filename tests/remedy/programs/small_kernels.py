"""One kernel of each sort that `tune` must build inputs for, small enough for Triton's interpreter."""

import torch
import torch.nn.functional as F


def build():
    options = {"triton.mix_order_reduction_non_strict_mode": True}
    x = torch.randn(100, 96, device="cuda", requires_grad=True)
    weight = torch.randn(96, device="cuda", requires_grad=True)
    table, rows = torch.randn(37, 64, device="cuda"), torch.randint(37, (50,), device="cuda")
    long_rows = torch.randn(6, 5000, device="cuda")

    @torch.compile(options=options)
    def norm(x, weight):
        return F.rms_norm(x, (96,), weight)

    @torch.compile
    def others(table, rows, long_rows):
        total = long_rows.sum(1)
        gathered = table[rows] * 2
        table.mul_(0.5).add_(1)
        return total, gathered, long_rows[:, 1:].log()

    def step():
        norm(x, weight).backward(torch.randn(100, 96, device="cuda"))
        others(table, rows, long_rows)

    return step
