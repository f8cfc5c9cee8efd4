"""`rewrite="convolution"` against float64 eager code."""

import functools
import random

import cases
from cases import floats, under_autocast, unfilled
from harness import NARROW, main, results, rewriting, rewritten, torch

F = torch.nn.functional
assert_rewritten = functools.partial(cases.assert_rewritten, "convolution")
sites_of = functools.partial(cases.sites_of, "convolution")
narrow = functools.partial(floats, dtype=NARROW)
CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}


def check_patches():
    choose = random.Random(0)
    for rank in 1, 2, 2, 3:
        kernel, channels = [choose.randint(2, 4) for _ in range(rank)], choose.randint(1, 5)
        image = narrow(2, channels, *(choose.randint(5, 13) for _ in range(rank)))
        convolve = functools.partial(CONVOLUTIONS[rank], stride=kernel, padding=choose.randint(0, 1))
        assert_rewritten("patches", convolve, image, narrow(7, channels, *kernel), narrow(7))

    def tokens(image, weight):
        return F.conv2d(image.permute(0, 3, 1, 2), weight, stride=4).flatten(2).transpose(1, 2)

    assert_rewritten("patches", under_autocast(tokens), floats(2, 8, 12, 3), floats(8, 3, 4, 4))


def check_short_depthwise():
    choose = random.Random(1)
    for function in (
        lambda x, w, b: F.silu(F.conv1d(F.pad(x.mT, (w.shape[2] - 1, 0)), w, groups=6)).mT.contiguous(),
        lambda x, w, b: F.conv1d(x.mT, w, b, padding=w.shape[2] - 1, groups=6)[..., :19].view(2, 3, 2, 19),
        lambda x, w, b: F.conv1d(x.mT.contiguous(), w, b, padding="same", dilation=3, groups=6).relu_(),
        lambda x, w, b: F.conv1d(F.pad(x.mT, (2, 1), value=1.0), w, b, groups=6),
        lambda x, w, b: F.conv1d(F.pad(x.mT, (2, 1), mode="reflect"), w, b, groups=6),
    ):
        make = choose.choice([floats, narrow])
        assert_rewritten("shifts", function, make(2, 19, 6), make(6, 1, choose.randint(2, 5)), make(6))


def check_long_filters():
    choose = random.Random(2)
    for inputs, outputs, padding in (48, 48, 20), (96, 16, "same"), (40, 8, 0), (80, 24, 70):
        taps = choose.randint(33, 70)
        signal, weight = floats(2, choose.randint(70, 90), 2 * inputs), floats(2 * outputs, inputs, taps) / 32

        def convolve(x, w, b, padding=padding):
            return F.gelu(F.conv1d(x.mT, w, b, padding=padding, groups=2)[..., :-1]).mT

        assert_rewritten("positions at a time", under_autocast(convolve), signal, weight, floats(2 * outputs))


def check_long_filters_at_any_length():
    def convolve(x, w):
        torch._dynamo.mark_static(w)
        return F.conv1d(x, w, padding=20, groups=2).view(len(x), -1)

    weight = narrow(32, 48, 40) / 32
    batches = [(narrow(batch, 96, length), weight) for batch, length in ((2, 21), (3, 23), (5, 24), (2, 50))]
    cases.assert_one_graph("convolution", "positions at a time", convolve, batches, inductor=True)


def check_channels_last():
    for function, image, weight in (
        (functools.partial(F.conv1d, stride=2, padding=1), (2, 16, 11), (16, 16, 3)),
        (functools.partial(F.conv2d, padding="same", dilation=(1, 3)), (2, 8, 5, 7), (16, 8, 2, 4)),
        (functools.partial(F.conv2d, stride=2, groups=16), (2, 16, 7, 7), (16, 1, 3, 3)),
        (functools.partial(F.conv3d, padding=(0, 1, 1)), (1, 16, 3, 4, 5), (16, 16, 1, 3, 3)),
        (functools.partial(F.conv_transpose1d, stride=3, output_padding=1), (2, 8, 5), (8, 16, 4)),
    ):
        inputs = floats(*image), floats(*weight), floats(16)
        assert_rewritten("channels last", under_autocast(function), *inputs)


def check_later_code_sees_the_old_layout():
    def residual(x, w):
        y = F.conv1d(F.conv1d(x, w, padding=1).relu_(), w, padding=1)
        y += x
        return F.relu(y, inplace=True), y.view(-1)

    def written_through_a_view(x, w):
        y = F.conv1d(F.conv1d(x, w).tanh(), w) * 2
        flat, doubled = y.flatten(1), y + y
        flat[:, 3:9] = 0
        return y * doubled

    def written_after_a_view(x, w):
        y = F.conv1d(F.conv1d(x, w).tanh(), w)
        flat = y.reshape(-1)
        y.mul_(3)
        return flat.sum(), y.as_strided((5,), (3,)).clone()

    def written_in_a_copy(x, w):
        y = F.conv1d(F.conv1d(x, w).tanh(), w)
        return y.transpose(1, 2).contiguous().mul_(3), y.sin()

    def viewed_later(x, w):
        y = F.conv1d(F.conv1d(x, w).tanh(), w)
        return torch.cat([y, y.sin()], 1).view(2, -1), y.transpose(1, 2) + 1

    inputs = narrow(2, 16, 9), narrow(16, 16, 3) / 8
    for function in residual, written_through_a_view, written_after_a_view, written_in_a_copy, viewed_later:
        assert_rewritten("channels last", function, *inputs, count=2)
    with rewriting("convolution") as sites:
        ours = results(torch.compile(viewed_later), inputs)
    assert rewritten(sites) and ours[1].stride() == results(viewed_later, inputs)[1].stride()


def check_the_layout_carries_over_to_the_next_convolution():
    def stack(x, w):
        return F.conv3d(F.max_pool3d(F.silu(F.conv3d(x, w)), (1, 2, 2)).relu_(), w)

    graphs = []
    with rewriting("convolution"):
        from torch._inductor import compile_fx

        lower = compile_fx._maybe_wrap_and_compile_fx_main
        compile_fx._maybe_wrap_and_compile_fx_main = lambda m, *a, **k: graphs.append(m) or lower(m, *a, **k)
        torch.compile(stack)(floats(1, 16, 3, 4, 4, dtype=NARROW), narrow(16, 16, 2, 1, 1))
    assert [node.name for node in graphs[0].graph.nodes if "laid_out" in node.name] == [
        graphs[0].graph.output_node().args[0][0].name
    ]


def check_dynamic_shapes():
    patch, dense, taps = narrow(16, 3, 2, 2), narrow(16, 16, 3, 3) / 8, narrow(16, 1, 4)

    def net(image, *weights):
        for weight in weights:  # as parameters are
            torch._dynamo.mark_static(weight)
        x = F.conv2d(F.conv2d(image, weights[0], stride=2), weights[1], padding=1)
        return F.conv1d(x.flatten(2), weights[2], padding=3, groups=16)

    batches = [(narrow(b, 3, h, w), patch, dense, taps) for b, h, w in ((2, 8, 10), (5, 9, 7), (3, 4, 21))]
    cases.assert_one_graph("convolution", "channels last", net, batches)


def check_batch_norm_with_dynamic_shapes():
    def net(image, weight, scale, shift):
        torch._dynamo.mark_static(weight)
        statistics = torch.zeros_like(scale.detach()), torch.ones_like(scale.detach())
        x = F.batch_norm(F.conv2d(image, weight), *statistics, scale, shift, training=True)
        return F.batch_norm(x.sigmoid_(), None, None, training=True), statistics

    weights = floats(16, 3, 1, 2), floats(16), floats(16)
    batches = [(floats(b, 3, h, w), *weights) for b, h, w in ((2, 3, 17), (3, 5, 9))]
    cases.assert_one_graph("convolution", "batch norm", under_autocast(net), batches)


def check_checkpointing_and_inductor():
    def block(x, dense, taps):
        return F.conv1d(F.gelu(F.conv1d(x, dense)), taps, padding=2, groups=16).tanh().view(2, -1)

    def checkpointed(x, *weights):
        for weight in weights:
            torch._dynamo.mark_static(weight)
        return torch.utils.checkpoint.checkpoint(block, x, *weights, use_reentrant=False)

    weights = floats(16, 8, 3) / 4, floats(16, 1, 3)
    batches = [(floats(2, 8, length), *weights) for length in (21, 34)]
    cases.assert_one_graph("convolution", "shifts", under_autocast(checkpointed), batches, inductor=True)


def check_only_what_pays():
    def count(function, image, weight, **options):
        inputs = unfilled(*image), unfilled(*weight)
        return [
            len(each) for each in sites_of(lambda x, w: function(x, w, **options), *inputs, any_size=False)
        ]

    assert count(F.conv2d, (64, 3, 224, 224), (384, 3, 16, 16), stride=16) == [1, 0]
    assert count(F.conv3d, (2, 64, 16, 64, 64), (64, 64, 3, 3, 3)) == [1, 0]
    assert count(F.conv2d, (64, 128, 56, 56), (128, 128, 3, 3)) == [0, 0]
    assert count(F.conv2d, (64, 128, 56, 56), (256, 128, 2, 2), stride=2) == [0, 0]
    assert count(F.conv2d, (64, 128, 56, 56), (128, 4, 3, 3), groups=32) == [0, 0]
    assert count(F.conv1d, (64, 512, 1024), (512, 1, 31), groups=512) == [0, 0]
    assert count(F.conv1d, (16, 768, 512), (768, 48, 128), groups=16) == [1, 0]
    assert count(F.conv1d, (16, 768, 512), (768, 48, 128), groups=16, stride=2) == [0, 0]
    assert count(F.conv1d, (16, 512, 512), (512, 32, 128), groups=16) == [0, 0]
    assert count(F.conv1d, (16, 1024, 512), (1024, 64, 128), groups=16) == [0, 0]
    assert count(F.conv1d, (2, 768, 200), (768, 48, 128), groups=16) == [0, 0]
    assert count(F.conv1d, (64, 512, 1024), (512, 512, 1)) == [0, 0]
    assert count(F.conv1d, (2, 64, 100), (64, 64, 3)) == [0, 0]


if __name__ == "__main__":
    main(globals())
