"""`rewrite="scatter"` against float64 eager code."""

import functools
import math
import random

import cases
from cases import floats, integers, unfilled
from harness import DEVICE, NARROW, main, results, rewriting, rewritten, torch

F = torch.nn.functional
assert_rewritten = functools.partial(cases.assert_rewritten, "scatter")
sites_of = functools.partial(cases.sites_of, "scatter")


def check_few_rows_in_every_spelling():
    choose = random.Random(0)
    for function in (
        lambda table, index: F.embedding(index.abs(), table),
        lambda table, index: F.embedding(index.abs().int(), table, padding_idx=-2).mul_(2),
        lambda table, index: torch.embedding(table, index.abs(), 1),
        lambda table, index: table[index],
        lambda table, index: table.T[..., index],
        lambda table, index: table.unflatten(1, (2, -1))[index, index[0] % 2 - 1, :],
        lambda table, index: torch.index_select(table.T, dim=-1, index=index.abs().flatten()),
        lambda table, index: table.gather(0, index.abs().view(-1, 1).expand(-1, table.shape[1])),
        lambda table, index: torch.take_along_dim(table, index.abs().view(-1, 1), 0),
    ):
        rows, dtype = choose.randint(3, 6), choose.choice([torch.float32, NARROW])
        table, index = floats(rows, 2 * choose.randint(1, 7), dtype=dtype), integers(1 - rows, rows, 3, 71)
        assert_rewritten("in copies", function, table, index)


def check_many_rows():
    index = integers(0, 9, 2, 20) * 11
    assert_rewritten("only those", lambda t, i: F.embedding(i, t, 22), floats(100, 32, dtype=NARROW), index)
    assert_rewritten("only those", lambda t, i: t[i - 50] @ t.T, floats(100, 32), index)


def check_shared_index():
    choose = random.Random(1)
    for dtype in torch.float32, NARROW:
        rows, picks = choose.randint(130, 200), choose.randint(40, 90)
        in_order = (torch.arange(picks) * 3 - torch.arange(2)[:, None] * 9).clamp(0, rows - 1).to(DEVICE)
        for function, shape, index in (
            (lambda t, i: t.gather(-1, i.expand(17, -1, -1)).mT / 3, (17, 2, rows), in_order),
            (lambda t, i: t.gather(-1, i.expand(17, -1, -1)).mT.contiguous(), (17, 2, rows), in_order),
            (lambda t, i: t.index_select(1, i).mul_(i.sum() / 900), (20, rows), integers(0, rows, picks)),
            (lambda t, i: t.take_along_dim(i[:, None], 2), (2, 19, rows), integers(0, rows, 2, picks)),
            (lambda t, i: t[:, :, i], (3, 6, rows), integers(-rows, rows, 5, 9)),
        ):
            assert_rewritten("one-hot", function, floats(*shape, dtype=dtype), index)


def check_one_hot_keeps_all_bits_of_float32():
    table, grad = floats(16, 40), floats(16, 40, trained=False)
    order = torch.randperm(40, device=DEVICE)
    with rewriting("scatter") as sites:
        torch.compile(lambda t: t[:, order])(table).backward(grad)
    assert "one-hot" in rewritten(sites)[0] and torch.equal(table.grad[:, order], grad)


def check_an_infinity_stays_in_its_row():
    def spoilt(function):
        return lambda table, factor: function(table) * factor

    few, shared = integers(0, 4, 90), integers(0, 40, 30)
    for function, table in (
        (lambda t: t[few], floats(4, 3)),
        (lambda t: t[:, shared], floats(16, 40)),
        (lambda t: t[:, shared], floats(16, 40, dtype=NARROW)),
        (lambda t: F.interpolate(t, size=17, mode="nearest"), floats(1, 2, 7)),
        (lambda t: F.interpolate(t, scale_factor=2.0, mode="linear"), floats(1, 2, 9)),
    ):
        factor = torch.ones_like(function(table))
        factor.view(-1)[5], factor.view(-1)[-7] = math.inf, math.nan
        with rewriting("scatter") as sites:
            ours = results(torch.compile(spoilt(function)), (table, factor))[1]
        assert rewritten(sites) and not ours.isfinite().all()
        theirs = results(spoilt(function), (table, factor))[1]
        torch.testing.assert_close(ours, theirs, equal_nan=True, atol=0.05, rtol=0.05)


def check_upsampling():
    for shape, mode, options in (
        ((9,), "linear", {"size": 31, "align_corners": True}),
        ((11,), "linear", {"scale_factor": 2.7}),
        ((1, 13), "bilinear", {"scale_factor": 2.0}),
        ((6, 5), "bicubic", {"size": (24, 10)}),
        ((7, 12), "bicubic", {"size": (19, 12)}),
        ((10, 5), "bicubic", {"scale_factor": (1.5, 3), "align_corners": True}),
        ((9, 8), "nearest", {"scale_factor": (2, 3)}),
        ((9, 13), "nearest-exact", {"scale_factor": 1.7, "recompute_scale_factor": True}),
        ((3, 4, 5), "trilinear", {"scale_factor": (1, 2, 4)}),
    ):
        resize = functools.partial(F.interpolate, mode=mode, **options)
        assert_rewritten("upsampling", resize, floats(2, 3, *shape))
    by_pixel = floats(2, 5, 6, 3)
    assert_rewritten("upsampling", lambda x: F.interpolate(x.movedim(3, 1), (9, 12)).movedim(1, 3), by_pixel)
    assert_rewritten(
        "upsampling", torch.nn.Upsample((8, 9), mode="bilinear"), floats(1, 2, 3, 4, dtype=NARROW)
    )


def check_dynamic_shapes():
    def lookups(table, index, wide):
        torch._dynamo.mark_static(table)
        return table[index], wide.gather(2, index[:, :9].abs().expand(*wide.shape[:2], -1))

    batches = [
        (floats(5, 7), integers(-5, 5, n, m), floats(16, n, w)) for n, m, w in ((3, 70, 20), (4, 11, 150))
    ]
    cases.assert_one_graph("scatter", "one-hot", lookups, batches)

    def to_the_size_of(small, large):
        return F.interpolate(small, large.shape[2:], mode="linear")

    batches = [(floats(2, 3, n), floats(2, 3, m)) for n, m in ((5, 11), (7, 50), (30, 9), (8, 8))]
    cases.assert_one_graph("scatter", "upsampling", to_the_size_of, batches)
    layer = torch.nn.Upsample(scale_factor=3.0, mode="linear", align_corners=True)
    cases.assert_one_graph("scatter", "upsampling", lambda small, _: layer(small), batches)


def check_checkpointing_and_inductor():
    def block(table, index, image):
        return table[index].sin(), F.interpolate(image, scale_factor=2.0, mode="bilinear").sin()

    def checkpointed(*inputs):
        return torch.utils.checkpoint.checkpoint(block, *inputs, use_reentrant=False)

    inputs = floats(4, 5), integers(0, 4, 99), floats(1, 2, 5, 6)
    assert_rewritten("gradient", cases.under_autocast(checkpointed), *inputs, count=2, inductor=True)


def check_near_misses():
    table, index = floats(4, 8), integers(0, 4, 200)
    for function in (
        lambda t, i: t.detach()[i],
        lambda t, i: t[i, 1:],
        lambda t, i: t.view(4, 2, 4)[i, :, i],
        lambda t, i: t.gather(0, i[:, None].expand(-1, 3)),
        lambda t, i: F.interpolate(t[None], scale_factor=0.5, mode="linear"),
        lambda t, i: F.interpolate(t[None, None], scale_factor=2.0, mode="bilinear", antialias=True),
    ):
        assert sites_of(function, table, index) == ([], [])
    by_frequency = sites_of(lambda t, i: F.embedding(i, t, scale_grad_by_freq=True), table, index)
    assert by_frequency == ([], ["it uses scale_grad_by_freq"])
    torch.use_deterministic_algorithms(True)
    try:
        assert "deterministic" in sites_of(lambda t, i: t[i], table, index)[1][0]
        assert "one-hot" in sites_of(lambda t, i: t[:, i], floats(16, 4), index)[0][0]
    finally:
        torch.use_deterministic_algorithms(False)


def check_only_what_pays():
    def count(rows, width, picks, dtype=torch.float32):
        inputs = unfilled(picks, dtype=torch.int64), unfilled(rows, width, dtype=dtype)
        return [len(each) for each in sites_of(lambda i, t: F.embedding(i, t), *inputs, any_size=False)]

    assert count(3, 256, 60_000) == count(60_000, 1024, 4096, torch.bfloat16) == [1, 0]
    assert count(3, 256, 512) == count(60_000, 1024, 4096) == count(1024, 768, 8192) == [0, 0]


if __name__ == "__main__":
    main(globals())
