"""A short loop with no optimizer, and a break inside one of torch's own modules."""

import sys

import torch
from torch import nn

encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 4).cuda().bfloat16()
mask = nn.Transformer.generate_square_subsequent_mask(512, "cuda", torch.bfloat16)
idle = torch.optim.SGD(encoder.parameters()) if "idle-optimizer" in sys.argv else None


@torch.compile
def loss(x):
    x = encoder(x.sin(), mask=mask)  # looks at the mask's values
    return x.square().mean()


for _ in range(4):
    loss(torch.randn(32, 512, 512, device="cuda", dtype=torch.bfloat16)).backward()
