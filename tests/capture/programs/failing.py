"""Fails in several ways, and prints what the probe makes of each. The last failure ends the program."""

import json
import sys

import torch
from kernlint_probe.capture.diagnosis import diagnose
from kernlint_probe.fake import values

x = torch.randn(8, 8, device="cuda")


def wrong_sizes():
    x @ x[:3]


def wrong_sizes_when_compiled():
    torch.compile(lambda a: a @ a[:3])(x)


def own_pass():
    with torch._inductor.config.patch(post_grad_custom_post_pass=lambda graph: graph.no_such_method()):
        torch.compile(torch.cos)(x)


def checks_a_stand_in():
    loss = x.sum().item()
    assert loss < 0.1


def wants_more_gpus():
    assert torch.cuda.device_count() == 4, "the world size must be 4"


def sizes_by_values():
    x.nonzero()


def needs_a_real_tensor():
    raise TypeError(f"cannot serialize {type(x).__name__}")


def slip_in_the_probe():
    values.of(None)


for fail in (
    *(wrong_sizes, wrong_sizes_when_compiled, own_pass, checks_a_stand_in, wants_more_gpus),
    *(sizes_by_values, needs_a_real_tensor, slip_in_the_probe),
):
    try:
        fail()
    except Exception as error:
        print(json.dumps([fail.__name__, *diagnose(error)]))


@torch.compile(dynamic=True)
def attend(features, scores, edges, loops):
    source, target = torch.cat([edges, loops], 1)
    weights = scores[source].exp()
    totals = torch.zeros_like(scores).index_add(0, target, weights)
    messages = (weights / totals[target]).unsqueeze(-1) * features[source]
    return torch.zeros_like(features).index_add(0, target, messages)


features = torch.randn(10_000, 4, 64, device="cuda", requires_grad=True)
scores = torch.randn(10_000, 4, device="cuda", requires_grad=True)
edges = torch.randint(0, 10_000, (2, 100_000), device="cuda")
loops = torch.arange(10_000, device="cuda").repeat(2, 1)
try:
    attend(features, scores, edges, loops).square().mean().backward()  # inductor
except Exception:
    sys.exit(1)  # as Hydra does
