"""The loss rewrite against float64 eager code."""

import random
import subprocess
import sys
from unittest import mock

import torch
import torch.nn.functional as F
from harness import DEVICE, NARROW, assert_as_exact, main, results, rewriting, rewritten
from loss_support import (
    FUSED,
    WAYS,
    assert_left_alone,
    assert_rewritten,
    layer,
    raises,
    small_chunks,
    wide,
    with_ignored,
)
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

from kernlint.probe.rewrites.loss import gain, op


def flat_loss(logits, labels, **options):
    return F.cross_entropy(wide(logits).flatten(0, -2), labels.flatten(), **options)


def plain(hidden, weight, bias, labels):
    return flat_loss(F.linear(hidden, weight, bias), labels)


def check_random_losses():
    choose = random.Random(0).choice
    for case in range(18):
        (dtype, fused), reduction = WAYS[case % 3], ("mean", "sum", "none")[case // 3 % 3]
        cap, scale, ignored = choose([0, 3.0]), choose([1, 0.37]), choose([-100, 0])
        shape, classes = choose([(1, 4), (2, 5), (3, 7)]), choose([5, 64, 300])
        hidden, weight, bias, labels = layer(dtype, shape, classes, choose([8, 72]), choose([0.1, 4]))
        smoothing, class_weights = choose([(0, None), (0.1 * (not fused), None), (0, torch.rand(classes))])
        options = {"reduction": reduction, "ignore_index": ignored, "label_smoothing": smoothing}

        def loss(hidden, weight, bias, labels, class_weights, cap=cap, scale=scale, options=options):
            logits = F.linear(hidden, weight, bias) * scale
            logits = torch.tanh(logits / cap) * cap if cap else logits
            return flat_loss(logits, labels, weight=class_weights, **options)

        choose([weight, hidden, bias, bias]).requires_grad_(False)
        labels, class_weights = (
            with_ignored(labels, value=ignored),
            None if class_weights is None else class_weights.to(DEVICE),
        )
        with small_chunks(fused):
            assert_rewritten(loss, hidden, weight, choose([bias, None]), labels, class_weights)


def check_spellings_of_the_layer():
    def in_place(h, w, b):
        logits = h @ w.T
        logits += b
        logits.div_(2)
        return logits

    for logits in (
        lambda h, w, b: b + h.matmul(w.t().contiguous()),
        lambda h, w, b: 0.5 * torch.addmm(b, h.view(10, -1), w.mT).view(2, 5, -1),
        lambda h, w, b: torch.einsum("btd,vd->btv", h, w).contiguous(),
        lambda h, w, b: F.linear(h.transpose(0, 1), w).permute(1, 0, 2),
        lambda h, w, b: F.linear(h, w, b)[..., :30],
        lambda h, w, b: F.linear(F.embedding(h.argmax(-1), w), w),
        in_place,
    ):
        *floats, labels = layer()
        assert_rewritten(
            lambda h, w, b, y, logits=logits: flat_loss(logits(h, w, b), y), *floats, labels % 30
        )


def check_spellings_of_the_loss():
    def chosen(x, y):
        return x.gather(-1, y[..., None])

    for loss in (
        lambda x, y: F.cross_entropy(x[:, :-1].transpose(1, 2), y[:, 1:], reduction="none"),
        lambda x, y: torch.nn.CrossEntropyLoss()(
            x[..., :-1, :].contiguous().view(-1, 37), y[:, 1:].flatten()
        ),
        lambda x, y: F.cross_entropy(x.view(5, 2, 37).narrow(0, 1, 3)[:, 1], y[0, :3]),
        lambda x, y: F.nll_loss(F.log_softmax(x, -1).view(-1, 37), y.view(-1)),
        lambda x, y: F.nll_loss(x.mT.log_softmax(dim=1), y, reduction="sum") / (y > 3).sum(),
        lambda x, y: chosen(x.log_softmax(-1)[:, :-1], y[:, 1:]).squeeze(-1),
        lambda x, y: chosen(x, y)[..., 0] - torch.logsumexp(x, -1),
        lambda x, y: (x.logsumexp(-1, keepdim=True) - chosen(x, y)).mean(),
        lambda x, y: x.flatten(0, 1).log_softmax(1)[torch.arange(10, device=DEVICE), y.flatten() - 9],
        lambda x, y: -F.logsigmoid(chosen(x.log_softmax(2), y).sum((1, 2)).diff() / 20),
    ):
        assert_rewritten(lambda h, w, b, y, loss=loss: loss(F.linear(h, w, b) / 0.7, y), *layer())


def check_a_weighted_total_makes_the_logits_once():
    for total in (
        lambda each, mask: (each * mask).sum() / mask.sum(),
        lambda each, mask: (each.masked_fill(~mask, 0).sum(1) / mask.sum(1).clamp(min=1)).mean(),
        lambda each, mask: -torch.where(mask, -each, 0).mean(0, keepdim=True).sum(),
    ):

        def loss(hidden, weight, bias, labels, total=total):
            each = flat_loss(F.linear(hidden, weight, bias), labels, reduction="none")
            return total(each.view(labels.shape), labels > 9)

        with mock.patch.object(op, "CountedRows", wraps=op.CountedRows) as passes:
            assert_rewritten(loss, *layer())
        assert passes.call_count == 1


def check_each_rows_gradient():
    """By keeping the logits' gradient, by making the logits again, or with a frozen layer by neither."""

    def each(hidden, weight, bias, labels):
        return flat_loss(2 * torch.tanh(F.linear(hidden, weight, bias)), labels, reduction="none").square()

    for keeps, trains, passes in (True, True, 1), (False, True, 2), (False, False, 1):
        for dtype, fused in WAYS[keeps:]:
            hidden, weight, bias, labels = layer(dtype)
            inputs = hidden, weight.requires_grad_(trains), bias.requires_grad_(trains), with_ignored(labels)
            with (
                small_chunks(fused),
                mock.patch.object(gain, "predict", return_value=(0, keeps)),
                mock.patch.object(op, "CountedRows", wraps=op.CountedRows) as counted,
            ):
                assert_rewritten(each, *inputs)
            assert counted.call_count == passes


def check_what_is_predicted_to_pay():
    def summary(rows, width, dtype, is_total):
        def loss(hidden, weight, labels):
            logits = F.linear(hidden, weight)
            return flat_loss(logits, labels) if is_total else logits.log_softmax(1).gather(1, labels[:, None])

        with FakeTensorMode(), torch.device(DEVICE), rewriting("loss", any_size=False) as sites:
            layer = [torch.empty(size, width, dtype=dtype, requires_grad=True) for size in (rows, 128000)]
            torch.compile(loss)(*layer, torch.empty(rows, dtype=torch.long))
        return sites[0]["summary"]

    assert "a chunk of rows at a time" in summary(32768, 2048, torch.bfloat16, is_total=True)
    assert "a chunk of rows at a time" in summary(2560, 768, torch.bfloat16, is_total=True)
    assert "too small" in summary(256, 2048, torch.bfloat16, is_total=True)
    assert "a chunk of rows at a time" in summary(32768, 64, torch.bfloat16, is_total=False)
    assert "in place of its logits" in summary(32768, 4096, torch.bfloat16, is_total=False)
    assert "making the logits twice" in summary(32768, 4096, torch.float16, is_total=False)


def check_near_misses():
    def near(reason, loss, dtype=torch.float32):
        assert_left_alone(reason, lambda h, w, b, y: loss(F.linear(h, w, b), y), *layer(dtype))

    near("also read by", lambda x, y: flat_loss(x, y) + x.square().mean())
    near("pass through relu", lambda x, y: flat_loss(x.relu(), y))
    near("pass through mul", lambda x, y: flat_loss(x * y[..., None], y))
    near("positive", lambda x, y: flat_loss(x * -2, y))
    near("float64", flat_loss, torch.float64)
    near("probabilities", lambda x, y: F.cross_entropy(x[0], F.one_hot(y[0], 37).to(x)))
    near("both class weights", lambda x, y: flat_loss(x, y, weight=x.new_ones(37), label_smoothing=0.1))
    near("", lambda x, y: F.cross_entropy(x, y[:, :1].expand(2, 37) % 5))
    near("", lambda x, y: F.cross_entropy(x.view(2, 37, 5), y))
    near("", lambda x, y: F.nll_loss(x.log_softmax(1).flatten(0, 1), y.flatten()))
    near("", lambda x, y: x[0].log_softmax(1)[torch.arange(4, -1, -1, device=DEVICE), y[0]])
    near("", lambda x, y: flat_loss(x[..., :-1] + x.new_ones(36), y % 30))
    near("", lambda x, y: flat_loss(x[..., 1:], y % 30))
    near("", lambda x, y: x.log_softmax(-1)[..., :30].gather(-1, y[..., None] % 30))
    near("", lambda x, y: x.log_softmax(-1).gather(-1, y[:, :3, None]))
    near("", lambda x, y: x.gather(-1, y[..., None])[..., 0] - (x * 2).logsumexp(-1))
    near("", lambda x, y: x.gather(-1, y[..., None]) - x.logsumexp(-1)[:, None])
    assert_left_alone("too small", plain, *layer(), any_size=False)


def check_extreme_logits():
    """The target's logit is far below the others, or far above. Some classes are ruled out."""
    for dtype, fused in WAYS:
        hidden, weight, bias, labels = layer(dtype, classes=600, spread=60)
        labels[0] = F.linear(hidden, weight, bias)[0].argmax(-1)
        bias.data[:300] = -torch.inf
        with small_chunks(fused):
            assert_rewritten(plain, hidden, weight, bias, labels.clamp(min=300))


def worth_counting():
    return mock.patch.object(op.rates, "multiplying_us", lambda *_: 1e6)


def check_all_rows_ignored():
    for dtype, fused in WAYS:
        *floats, labels = layer(dtype)
        with small_chunks(fused), worth_counting(), rewriting("loss") as sites:
            loss, *gradients = results(torch.compile(plain), [*floats, torch.full_like(labels, -100)])
        assert rewritten(sites) and loss.isnan() and not any(each.any() for each in gradients)


def check_ignored_rows_are_not_multiplied():
    *floats, labels = layer(FUSED, (4, 16))
    labels[:, 2:] = -100
    with (
        small_chunks(True),
        worth_counting(),
        mock.patch.object(op, "_multiply", wraps=op._multiply) as multiply,
    ):
        assert_rewritten(plain, *floats, labels)
    assert [call.args[0].shape for call in multiply.call_args_list] == [(8, 64), (64, 8)]


def check_batches_with_and_without_ignored_rows():
    """On a GPU, whether rows are skipped depends on the batches before."""
    with small_chunks(True), worth_counting(), rewriting("loss") as sites:
        compiled = torch.compile(plain)
        for share in 0, 0.9, 0.5, 0:
            *floats, labels = layer(FUSED, (3, 300) if DEVICE == "cuda" else (3, 8), width=24)
            assert_as_exact(plain, compiled, *floats, with_ignored(labels, share))
    assert rewritten(sites)


def check_a_label_out_of_range_fails():
    if DEVICE == "cuda" and len(sys.argv) != 2:  # a failed assertion ends a process's use of the GPU
        command = [sys.executable, __file__, "check_a_label_out_of_range_fails"]
        assert "passed" in subprocess.run(command, capture_output=True, text=True).stdout
        return
    *floats, labels = layer()
    with rewriting("loss") as sites:
        compiled = torch.compile(plain)
        for label in 37, -1:
            with raises("assert" if DEVICE == "cuda" else "out of bounds"):
                compiled(*floats, torch.full_like(labels, label)).item()
    assert rewritten(sites)


def check_float16_under_a_grad_scaler():
    """Unscaled, these gradients would underflow."""

    def scaled(hidden, weight, bias, labels):
        return flat_loss(F.linear(hidden, weight, bias), labels, reduction="sum") / 2**20

    for reduce in (lambda loss: loss * 2**16), (lambda loss: loss.clone().exp() * 2**16):
        assert_rewritten(
            lambda *inputs, reduce=reduce: reduce(scaled(*inputs)), *layer(torch.float16, classes=2000)
        )


def check_autocast():
    def loss(*inputs):
        with torch.autocast(DEVICE, NARROW):
            return plain(*inputs)

    *floats, labels = layer(shape=(3, 100), classes=1001, width=64) if DEVICE == "cuda" else layer()
    assert_rewritten(loss, *floats, with_ignored(labels), inductor=DEVICE == "cuda")


def check_a_wider_bias():
    """BART adds a float32 row to what autocast gives."""

    def loss(hidden, weight, bias, labels):
        return flat_loss(F.linear(hidden, weight) + bias, labels)

    for fused in False, DEVICE == "cuda":
        hidden, weight, bias, labels = layer(NARROW)
        bias = bias.detach().float()[None] + 500
        with small_chunks(fused):
            assert_rewritten(loss, hidden, weight, bias, labels)
    assert_left_alone("wider type", loss, hidden, weight, bias.requires_grad_(), labels)


def check_evaluation_and_checkpointing():
    for dtype, fused in WAYS:
        with small_chunks(fused), torch.no_grad():
            assert_rewritten(plain, *layer(dtype))
    assert_rewritten(lambda *inputs: checkpoint(plain, *inputs, use_reentrant=False), *layer())


def check_a_product_in_place_is_still_written():
    def loss(hidden, weight, bias, labels):
        running = hidden.new_ones(())
        return running.mul_(plain(hidden, weight, bias, labels)) + 1, running

    with torch.no_grad():
        assert_rewritten(loss, *layer())


def check_an_empty_batch():
    for dtype, fused in WAYS:
        with small_chunks(fused):
            assert_rewritten(plain, *layer(dtype, (0, 5)))


def check_dynamic_shapes_compile_once():
    def loss(hidden, weight, bias, labels):
        logits = F.linear(hidden, weight, bias)
        each = F.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:], reduction="none")
        return each.mean(1).sum(), logits.view(hidden.shape[0] * hidden.shape[1], -1)

    with rewriting("loss") as sites, small_chunks(True):
        compiled = torch.compile(loss, dynamic=True, fullgraph=True)
        for shape, classes in ((2, 5), 37), ((3, 9), 37), ((4, 3), 37):
            assert_as_exact(loss, compiled, *layer(FUSED, shape, classes))
    assert len(rewritten(sites)) == len(sites) == 1, sites


def check_a_temperature_that_changes():
    def loss(hidden, weight, bias, labels, temperature):
        logits = F.linear(hidden, weight, bias) / temperature
        return flat_loss(logits, labels), logits

    for dynamic, graphs in (None, 2), (True, 1):
        with rewriting("loss") as sites:
            compiled = torch.compile(loss, fullgraph=True, dynamic=dynamic)
            for temperature in 0.5, 0.7, 0.9, 1.1:
                assert_as_exact(loss, compiled, *layer(), temperature)
        assert len(rewritten(sites)) == len(sites) == graphs, sites


if __name__ == "__main__":
    main(globals())
