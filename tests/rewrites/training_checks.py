"""Every rewrite at once on a small language model, in each way that people train one.

The mask changes its kind from step to step. Inductor runs only where there is a GPU.
"""

import contextlib
import copy
import tempfile
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from harness import DEVICE, NARROW, main, rewriting
from torch import nn
from torch.utils.checkpoint import checkpoint

from kernlint.probe.changes.rewrite import REWRITES

WIDTH, WORDS = 64, 600


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 2 * WIDTH),
            nn.Linear(WIDTH, WIDTH),
        )

    def forward(self, x, mask):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (4, 32)).transpose(1, 2).split([2, 1, 1], 1)
        mixed = F.scaled_dot_product_attention(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), mask)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Model(nn.Module):
    def __init__(self, checkpoints=False):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.blocks, self.checkpoints = nn.ModuleList([Block(), Block()]), checkpoints

    def forward(self, tokens, documents):
        at = torch.arange(tokens.shape[1], device=tokens.device)
        mask = ((at[:, None] >= at) & (documents[:, :, None] == documents[:, None]))[:, None]
        x = self.embed(tokens)
        for block in self.blocks:
            x = checkpoint(block, x, mask, use_reentrant=False) if self.checkpoints else block(x, mask)
        logits = self.head(x)
        labels = tokens.masked_fill(documents == 0, -100)
        return F.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten()), logits


def batches(lengths):
    for step, length in enumerate(lengths):
        cuts = torch.tensor([[0], [length // 3], [9, length // 2], [1]][step % 4], device=DEVICE)
        documents = torch.bucketize(torch.arange(length, device=DEVICE), cuts, right=True)
        yield torch.randint(WORDS, (2, length), device=DEVICE), documents.repeat(2, 1)


def outcome(model, batch, autocast=True):
    """The loss, the logits and the gradients."""
    torch.compiler.cudagraph_mark_step_begin()
    with torch.autocast(DEVICE, NARROW, autocast):
        loss, logits = model(*batch)
    found = [loss.detach().clone(), logits.detach().float().clone()]
    (loss * 256).backward()
    gradients = (each.grad for each in model.parameters())
    found += [(each.full_tensor() if hasattr(each, "full_tensor") else each).clone() for each in gradients]
    model.zero_grad()
    return found


def trains_alike(prepare, lengths=(72,) * 4, checkpoints=False, expected=("attention", "loss")):
    plain = Model(checkpoints).to(DEVICE)
    exact, ours = copy.deepcopy(plain).double(), copy.deepcopy(plain)
    with rewriting(*REWRITES, inductor=DEVICE == "cuda") as sites:
        compiled = prepare(ours)
        for batch in batches(lengths):
            found = zip(
                outcome(exact, batch, False), outcome(plain, batch), outcome(compiled, batch), strict=True
            )
            for at, (truth, theirs, mine) in enumerate(found):
                error, allowed = ((each - truth).norm() / truth.norm() for each in (mine, theirs))
                assert error <= 2 * allowed + torch.finfo(NARROW).eps / 8, (at, error, allowed)
    assert {site["rewrite"] for site in sites if site["rewritten"]} >= set(expected), sites


@contextlib.contextmanager
def one_rank():
    with tempfile.TemporaryDirectory() as folder:
        backend = "nccl" if DEVICE == "cuda" else "gloo"
        dist.init_process_group(backend, f"file://{folder}/store", world_size=1, rank=0)
        try:
            yield
        finally:
            dist.destroy_process_group()


def by_block(model):
    for block in model.blocks:
        block.compile()
    return model


def check_dynamic_lengths_with_checkpointing():
    trains_alike(lambda model: torch.compile(model, dynamic=True), (72, 136, 40), checkpoints=True)


def check_cuda_graphs():
    torch._dynamo.utils.counters.clear()
    trains_alike(lambda model: torch.compile(model, mode="reduce-overhead"))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def check_block_by_block():
    trains_alike(by_block, checkpoints=True, expected=["attention"])


def check_ddp():
    with one_rank(), mock.patch.object(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 1024):  # so the graph is cut
        trains_alike(
            lambda model: torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.03))
        )


def check_fsdp2():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        mesh = init_device_mesh(DEVICE, (1,))
        for part in (*model.blocks, model):
            fully_shard(part, mesh=mesh)
        return torch.compile(model)

    with one_rank():
        trains_alike(shard, expected=["attention"])


if __name__ == "__main__":
    main(globals())
