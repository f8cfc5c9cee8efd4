"""A small tensor that lasts is cut from the segment that a large one left, so the next needs another."""

import torch

step = torch.compile(torch.sin)
for _ in range(4):
    torch.ones(45 << 30, dtype=torch.uint8, device="cuda")
    kept = step(torch.ones(64 << 20, device="cuda"))
    torch.ones(45 << 30, dtype=torch.uint8, device="cuda")
    del kept
