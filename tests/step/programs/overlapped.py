"""FSDP, and three collectives of one size: one blocks, one is waited for late, and one at once."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

dist.init_process_group("nccl")
with torch.device("meta"):
    model = nn.Sequential(*(torch.compile(nn.Linear(4096, 4096, bias=False)) for _ in range(4))).bfloat16()
for layer in model:
    fully_shard(layer)
fully_shard(model).to_empty(device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
counts = torch.zeros(1 << 22, device="cuda")
square = torch.zeros(8192, 8192, device="cuda", dtype=torch.bfloat16)

for _ in range(6):
    model(torch.randn(32768, 4096, device="cuda", dtype=torch.bfloat16)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(counts)  # blocks
    late = dist.all_reduce(counts, async_op=True)  # hidden
    square @ square
    late.wait()
    counts += 1
    dist.all_reduce(counts, async_op=True).wait()  # at once
    counts += 1
    square @ square
