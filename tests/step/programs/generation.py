"""One function serves layers whose weights are plain tensors. It reads a prompt, and then decodes."""

import torch
from torch.nn.functional import scaled_dot_product_attention

BATCH, HEADS, WIDTH, LAYERS, PROMPT = 256, 16, 2048, 3, 512


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def layer(x, weight, cache):
    query = (x @ weight).unflatten(-1, (HEADS, -1)).transpose(1, 2)
    cache = torch.cat([cache, query], 2)
    return x + scaled_dot_product_attention(query, cache, cache).transpose(1, 2).flatten(2), cache


decode = torch.compile(layer, dynamic=True)
weights = [random(WIDTH, WIDTH) for _ in range(LAYERS)]
caches = [random(BATCH, HEADS, 0, WIDTH // HEADS) for _ in range(LAYERS)]
with torch.no_grad():
    x = random(BATCH, PROMPT, WIDTH)
    for at, weight in enumerate(weights):
        x, caches[at] = layer(x, weight, caches[at])
    for _ in range(4096):
        x = random(BATCH, 1, WIDTH)
        for at, weight in enumerate(weights):
            x, caches[at] = decode(x, weight, caches[at])  # decode
