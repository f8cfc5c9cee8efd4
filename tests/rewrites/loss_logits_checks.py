"""What becomes of the logits that a rewritten graph returns."""

import contextlib
import copy
import io
import logging
import pickle
import tempfile
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from harness import DEVICE, NARROW, left_alone, main, rewriting, rewritten
from loss_support import assert_left_alone, assert_rewritten, layer, raises, wide
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from kernlint.probe.rewrites.loss.recipe import PendingLogits

LOGGER = logging.getLogger(__name__)


def loss_of(logits, labels):
    return F.cross_entropy(wide(logits).flatten(0, -2), labels.flatten())


class Model(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.embed, self.mix, self.head = (
            nn.Embedding(37, width),
            nn.Linear(width, width),
            nn.Linear(width, 37),
        )
        self.head.weight = self.embed.weight
        self.to(DEVICE)

    def forward(self, tokens):
        logits = self.head(self.mix(self.embed(tokens)).tanh())
        return loss_of(logits, tokens.flip(1)), logits


def tokens():
    return torch.randint(37, (2, 5)).to(DEVICE)


@contextlib.contextmanager
def compiled_model(**options):
    """And a count of the times that logits were computed."""
    model = Model()
    with (
        rewriting("loss", inductor=bool(options)) as sites,
        mock.patch.object(
            PendingLogits, "values", autospec=True, side_effect=PendingLogits.values
        ) as computed,
    ):
        yield model, torch.compile(model, **options), computed
    assert rewritten(sites), sites


def assert_same_gradients(model, reference, factor=1):
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        gradient = ours.grad.full_tensor() if hasattr(ours.grad, "full_tensor") else ours.grad
        assert_close(gradient, factor * theirs.grad, atol=1e-4, rtol=1e-4)


def check_values_and_gradients_of_each_form():
    def capped(h, w, b, y):
        logits = F.linear(h, w, b)
        return loss_of(logits := 3 * torch.tanh(logits / 3), y), logits

    def cast(h, w, b, y):
        with torch.autocast(DEVICE, NARROW):
            logits = h @ w.T
        return wide(logits)[:, 1:], loss_of(logits, y), h

    def normalized(h, w, b, y):
        logits = F.linear(h.sin(), F.normalize(w), b)
        return logits, loss_of(logits, y), logits

    def detached(h, w, b, y):
        return loss_of(logits := F.linear(h, w.type_as(h)), y), logits.detach()

    def log_probabilities(h, w, b, y):
        with torch.autocast(DEVICE, NARROW):
            values = F.log_softmax(F.linear(h, w, b), -1)
            return F.nll_loss(values.flatten(0, 1), y.flatten()), values

    def two_heads(h, w, b, y):
        return *normalized(h, w, b, y), *capped(h.cos(), w * 2, b, y)

    for function in capped, cast, normalized, detached, log_probabilities:
        assert_rewritten(function, *layer())
    assert_rewritten(two_heads, *layer(), count=2)


def check_near_misses():
    def written(h, w, b, y):
        logits = F.linear(h, w, b)
        logits.mul_(2)
        return loss_of(logits, y), logits

    def returning(h, w, b, y):
        return loss_of(logits := F.linear(h, w, b), y), logits

    def twice(*inputs):
        loss, logits = returning(*inputs)
        return loss, logits, logits[0]

    def reading(*inputs):
        loss, logits = returning(*inputs)
        return loss, logits[0], logits[0].sum()

    assert_left_alone("in place", written, *layer())
    assert_left_alone("more than one form", twice, *layer())
    assert_left_alone("also read", reading, *layer())
    assert_left_alone(
        "checkpointed", lambda *each: checkpoint(returning, *each, use_reentrant=False), *layer()
    )
    with torch.no_grad():
        assert_left_alone("evaluation", returning, *layer())


def check_casts_and_shapes_compute_nothing():
    with compiled_model() as (model, compiled, computed):
        loss, logits = compiled(batch := tokens())
        loss.backward()
        later = logits.double().float().clone().detach().to(DEVICE).contiguous().data
        assert (later.shape, later.device, len(later)) == ((2, 5, 37), batch.device, 2)
        assert logits.requires_grad and not computed.called
        assert_close(later, model(batch)[1])
        assert_close(later + 1, model(batch)[1] + 1)
        assert computed.call_count == 1


def check_every_way_to_read():
    def saved(logits):
        torch.save(logits, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()))

    def written(logits):
        alias, before = logits.detach(), logits.clone()
        alias[0].zero_()
        return torch.cat([logits, before, alias.mul_(2).transpose_(0, 1).transpose(0, 1)])

    with compiled_model() as (model, compiled, _):
        batch = tokens()
        for read in (
            lambda x: x.detach().cpu().numpy(),
            lambda x: x.numpy(force=True),
            lambda x: x.tolist(),
            lambda x: pickle.loads(pickle.dumps(x)),
            lambda x: copy.deepcopy(x.detach()),
            lambda x: torch.from_dlpack(x.detach()),
            lambda x: float(str(x).partition("[[[")[2].partition(",")[0]),
            torch.inference_mode()(lambda x: x.argmax(-1)),
            saved,
            written,
        ):
            assert_close(read(compiled(batch)[1]), read(model(batch)[1]), atol=2e-4, rtol=1e-4)


def check_changed_weights_are_an_error():
    def swap(model):
        model.head.weight.data[:2] = model.head.weight.data[:2].flip(0)

    with compiled_model() as (model, compiled, _):
        for change in (
            lambda model: torch.optim.AdamW(model.parameters(), fused=True).step(),
            lambda model: model.head.weight.data.neg_(),
            lambda model: model.head.bias.data[-1].add_(1e-3),
            swap,
            lambda model: model.head.weight.untyped_storage().resize_(0),
        ):
            batch = tokens()
            (loss, unread), (_, read), expected = compiled(batch), compiled(batch), model(batch)[1]
            loss.backward()
            read.sum()
            kept = compiled(batch)[1].detach().clone()
            change(model)
            assert_close([read, kept], [expected, expected])
            with raises("weights had changed"):
                unread.float().argmax()


def check_other_compiled_code_reads_them():
    def penalty(logits):
        return logits.float()[:, 1:].square().mean(), logits[0]

    def broken(model, batch):
        loss, logits = model(batch)
        torch._dynamo.graph_break()
        return loss + penalty(logits)[0]

    with compiled_model() as (model, compiled, _):
        reference, second = copy.deepcopy(model), torch.compile(penalty, fullgraph=True)
        for batch in tokens(), tokens():
            loss, logits = compiled(batch)
            extra, first = second(logits)
            assert_close(first, reference(batch)[1][0])
            (loss + extra).backward()
            torch.compile(broken)(model, batch).backward()
            broken(reference, batch).backward()
        assert_same_gradients(model, reference, 2)


def check_a_log_message_does_not_split_the_pair():
    def logging_loss(h, w, b, y):
        logits = F.linear(h, w, b)
        LOGGER.warning("using the default loss")
        return loss_of(logits, y), logits

    with mock.patch.object(LOGGER, "handle") as handle:
        assert_rewritten(lambda *inputs: logging_loss(*inputs), *layer())
    assert [call.args[0].msg for call in handle.call_args_list] == ["using the default loss"] * 3


def check_cuda_graphs():
    with compiled_model(mode="reduce-overhead") as (model, compiled, _):
        reference, kept = copy.deepcopy(model), []
        for batch in [tokens() for _ in range(4)]:
            torch.compiler.cudagraph_mark_step_begin()
            model.zero_grad(), reference.zero_grad()
            (loss, logits), (expected_loss, expected) = compiled(batch), reference(batch)
            loss.backward(), expected_loss.backward()
            assert_same_gradients(model, reference)
            kept.append((logits.detach(), expected))
        assert_close(*zip(*kept, strict=True))
    assert DEVICE == "cpu" or not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@contextlib.contextmanager
def one_rank():
    with tempfile.NamedTemporaryFile(delete=False) as file:
        store = dist.FileStore(file.name, 1)
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo", store=store, rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def check_ddp():
    class TwoHeads(Model):
        def __init__(self, width):
            super().__init__(width)
            self.second = nn.Linear(37, 8192).to(DEVICE)

        def forward(self, tokens):
            loss, logits = super().forward(tokens)
            return loss, self.second(logits)

    for kind, verdict in (Model, rewritten), (TwoHeads, left_alone):
        model, batch = kind(width=1024), tokens()
        model.head.weight = nn.Parameter(model.head.weight.detach() / 30)
        reference = copy.deepcopy(model)
        with one_rank(), rewriting("loss") as sites:
            parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
            for each in torch.compile(parallel), reference:
                loss, logits = each(batch)
                (loss + logits.square().mean()).backward()
        assert len(verdict(sites)) == len(sites) == 1 and (kind is Model or "DDP" in sites[0]["summary"]), (
            sites
        )
        assert_same_gradients(model, reference)


def check_fsdp_frees_the_weight():
    from torch.distributed.fsdp import fully_shard

    model, batch = Model(), tokens()
    reference = copy.deepcopy(model)
    with one_rank(), rewriting("loss") as sites:
        mesh = dist.init_device_mesh(DEVICE, (1,))
        loss, logits = torch.compile(fully_shard(model, mesh=mesh, reshard_after_forward=True))(batch)
        loss.backward()
        expected_loss, expected = reference(batch)
        expected_loss.backward()
        assert_close(logits, expected)
        assert_same_gradients(model, reference)
    assert rewritten(sites), sites


if __name__ == "__main__":
    main(globals())
