"""A language model that is nearly all output layer, and that refuses a batch of over `--most`."""

import argparse
import os

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("batch", type=int)
parser.add_argument("--most", type=int, default=1 << 30)
options = parser.parse_args()
if options.batch > options.most:
    raise ValueError(f"a batch of {options.batch} is more than the data holds")


class Model(nn.Linear):
    def forward(self, hidden, labels):
        return F.cross_entropy(super().forward(hidden).float(), labels)


model = Model(1024, 65536, bias=False, device="cuda", dtype=torch.bfloat16)
if "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("nccl")
    model = nn.parallel.DistributedDataParallel(model)
compiled, optimizer = torch.compile(model), torch.optim.AdamW(model.parameters(), fused=True)
for _ in range(4):
    hidden = torch.randn(1024 * options.batch, 1024, device="cuda", dtype=torch.bfloat16)
    compiled(hidden, torch.randint(65536, hidden.shape[:1], device="cuda")).backward()
    optimizer.step()
    optimizer.zero_grad()
