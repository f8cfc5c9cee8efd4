"""Data-parallel training, compiled block by block, that saves on exit in every way that it can."""

import atexit
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.eye(8))

    def forward(self, x):
        return x @ self.weight  # matmul


def save(*_):
    Path("saved").touch()


atexit.register(save)
signal.signal(signal.SIGTERM, save)
dist.init_process_group("gloo")
blocks = nn.Sequential(Block(), Block(), Block())
for block in blocks:
    block.compile()  # site
model = nn.parallel.DistributedDataParallel(blocks)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
try:
    for step in range(100):
        print(f"rank {dist.get_rank()} begins step {step + 1}")
        for _ in range(2):
            model(torch.ones(4, 8, requires_grad=True)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
finally:
    save()
