"""A tuned Triton kernel under Inductor's CUDA graphs or, with an argument, under the program's own."""

import sys

import torch

own_graph = len(sys.argv) > 1
model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.RMSNorm(1024)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
x = torch.randn(8192, 1024, device="cuda")


@torch.compile(mode=None if own_graph else "reduce-overhead")
def loss(x):
    return model(x).square().mean()


def step():
    loss(x).backward()
    optimizer.step()
    optimizer.zero_grad()


if own_graph:
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
for _ in range(20):
    graph.replay() if own_graph else step()
