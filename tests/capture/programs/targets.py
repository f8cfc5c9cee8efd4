"""Targets for `capture --gpu`. Tests find lines by the comments at their ends."""

import copy
import ctypes
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.rates = [rate.item() for rate in torch.linspace(0, 1, 3)]
        self.embed = nn.Embedding(1001, width)
        self.norm = nn.RMSNorm(width)
        self.head = nn.Linear(width, 1001, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        hidden = self.norm(self.embed(tokens)) * self.rates[1]  # norm
        hidden = hidden + torch.tensor(2.0, device=tokens.device) * 3
        logits = self.head(hidden).float()  # head
        return F.cross_entropy(logits, tokens)  # loss


def train():
    model = Model(**json.loads(Path("sizes.json").read_text())).cuda()
    assert model.rates == [0, 0.5, 1]
    assert model.head.weight is model.embed.weight
    terabyte = nn.Linear(1 << 19, 1 << 19).cuda()
    optimizer = torch.optim.AdamW([*model.parameters(), *terabyte.parameters()])
    scaler = torch.amp.GradScaler()
    compiled = torch.compile(model, mode="max-autotune")  # site
    tokens = torch.randint(0, 1000, (4096,)).pin_memory().to("cuda", non_blocking=True)

    def step():
        for _ in range(2):
            with torch.autocast("cuda", torch.float16):
                loss = compiled(tokens)
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    return step


class Block(nn.Linear):
    def __init__(self):
        super().__init__(64, 64)

    def forward(self, x):
        return F.gelu(super().forward(x))


def data_parallel():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    model = nn.parallel.DistributedDataParallel(Block().cuda())
    compiled = torch.compile(model)
    x = torch.randn(256 // dist.get_world_size(), 64, device="cuda")

    def step():
        loss = compiled(x).sum()
        loss.backward()
        dist.all_reduce(loss.detach(), group=dist.new_group(backend="nccl"))
        dist.barrier()

    return step


def sharded():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(Block().cuda(), mesh=init_device_mesh("cuda", (4,)))
    compiled = torch.compile(torch.sin)
    return lambda: compiled(model(torch.randn(32, 64, device="cuda"))).sum().backward()


def builds_in_every_way():
    block = nn.init.trunc_normal_(nn.Parameter(torch.empty(4096, 4096)))
    block.data = block.data.cuda()
    original = Block()
    for parameter in original.parameters():
        parameter.data = parameter.data.cuda()
    assert block.is_cuda and all(parameter.is_cuda for parameter in original.parameters())
    model = copy.deepcopy(original)
    torch.save({"rows": torch.tensor([8, 3])}, "sizes.pt")
    x = torch.randn(*torch.load("sizes.pt")["rows"].tolist(), 64, device="cuda")
    x.record_stream(torch.cuda.Stream())
    recurrent = nn.LSTM(64, 64).cuda()
    torch._dynamo.config.capture_dynamic_output_shape_ops = True
    # Inductor folds the constant in `lerp` with an operator that resizes its output.
    positive_sum = torch.compile(lambda y: y[y.lerp(y.sin(), 0.1) > 0].sum())
    model.compile(mode="reduce-overhead")
    return torch.no_grad()(lambda: positive_sum(model(recurrent(x)[0])))


def sizes_by_a_value():
    x = torch.randn(1000, device="cuda")
    kept = (x > 0).sum().item()  # read
    return x[:kept]  # slice


def calls_an_extension():
    return ctypes.CDLL("libcudart.so.0")  # extension


def crashes():
    return ctypes.string_at(0)  # crash


def tall_norm():
    x = torch.randn(1 << 18, 8192, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    weight = torch.ones(8192, device="cuda", dtype=torch.bfloat16, requires_grad=True)

    @torch.compile
    def norm(x):
        return F.rms_norm(x, (8192,), weight)  # tall

    return lambda: norm(x).backward(x.detach())
