"""Too large for eight cards, though it has FSDP and a fused optimizer."""

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard

distributed.init_process_group("nccl")
with torch.device("meta"):
    model = nn.Sequential(*(torch.compile(nn.Linear(1 << 16, 1 << 16, bias=False)) for _ in range(10)))
for layer in model:
    fully_shard(layer)
fully_shard(model).to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
while True:
    model(torch.randn(64, 1 << 16, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
