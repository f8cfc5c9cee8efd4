"""Training with accumulation, lengths that vary, an evaluation, a regularizer, and results that it keeps."""

import torch
from torch import nn

WIDTH, LENGTHS = 1024, (2048, 4096, 1024, 32768, 2048)
model = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH, False), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH, False))
compiled = torch.compile(model.cuda().bfloat16(), dynamic=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
results = []


def batch(rows):
    return torch.randn(rows, WIDTH, device="cuda", dtype=torch.bfloat16)


for step in range(1000):
    for _ in range(2):
        output = compiled(batch(LENGTHS[step % 5])).clone()
        output[:, :512].sigmoid_()  # slice
        output.sum().backward()
    first = output[:1024].repeat(8, 1)  # made
    results.append(first.detach())  # kept
    del first, output
    if step % 10 == 3:
        model(batch(8192)).square().sum().backward()  # regularizer
    optimizer.step()
    optimizer.zero_grad()
    if step % 20 == 19:
        with torch.no_grad():
            model(batch(1 << 20))  # evaluation
    assert step < 45, "no value is good enough"  # fails
