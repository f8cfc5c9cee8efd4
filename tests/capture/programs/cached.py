"""Compiles with Dynamo and without, says what the caches gave, and ends badly."""

import os
import signal
import sys

import torch
from torch._dynamo.utils import counters
from torch.fx.experimental.proxy_tensor import make_fx


def wave(x, weight):
    y = x @ weight  # matmul
    return y.sin()  # sine


torch.set_float32_matmul_precision("high")
compiled = torch.compile(wave, options={"realize_reads_threshold": 7})  # site
weight = torch.ones(8, 8, requires_grad=True)
for _ in range(3):
    compiled(torch.ones(4, 8), weight).backward(torch.ones(4, 8))
    weight.grad = None

square = torch.ones(3, 3)
traced = make_fx(lambda a: (a @ a,))(square)
torch._inductor.standalone_compile(traced, [square], dynamic_shapes="from_example_inputs")  # standalone

print("AOT hits", counters["aot_autograd"]["autograd_cache_hit"], flush=True)
if sys.argv[1] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
sys.exit(7)
