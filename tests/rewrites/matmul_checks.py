"""`rewrite="matmul"` against float64 eager code."""

import functools
import random

import cases
from cases import floats, integers, under_autocast, unfilled
from harness import DEVICE, NARROW, main, torch

F = torch.nn.functional
assert_rewritten = functools.partial(cases.assert_rewritten, "matmul")
sites_of = functools.partial(cases.sites_of, "matmul")
narrow = functools.partial(floats, dtype=NARROW)
frozen = functools.partial(floats, trained=False)


def check_thin_products_in_every_spelling():
    choose = random.Random(0)
    b, k, n = choose.randint(17, 20), choose.randint(2, 4), choose.randint(30, 50)
    for function, shapes in (
        (torch.bmm, [(b, 1, k), (b, k, n)]),
        (lambda x, y: (x @ y).relu_(), [(2, b, n, k), (b, k, 1)]),
        (torch.mv, [(n, b), (b,)]),
        (lambda x, y: torch.matmul(x, other=y), [(k,), (b, k, n)]),
        (F.linear, [(b, 3, n), (1, n), (1,)]),
        (lambda c, x, y: torch.addmm(c, x, y, beta=0.5, alpha=3), [(b, 1), (b, 1), (1, n)]),
        (lambda c, x, y: c.baddbmm(x, y, beta=-1), [(n,), (b, 1, k), (b, k, n)]),
        (lambda x, y: torch.einsum("tk, tkd -> dt", x, y), [(b, k), (b, k, n)]),
        (lambda x, y: torch.einsum("...ij,...j", [x, y]), [(2, b, 3, 3), (b, 3)]),
    ):
        dtype = choose.choice([torch.float32, NARROW])
        assert_rewritten("multiply and sum", function, *(floats(*shape, dtype=dtype) for shape in shapes))


def check_small_matrices():
    assert_rewritten("small matrices", under_autocast(lambda x: x @ x.mT), floats(16, 5, 140))
    assert_rewritten("small matrices", lambda x, y: x.mT @ y, narrow(2, 8, 19, 21), narrow(2, 8, 19, 35))
    assert_rewritten("small matrices", lambda x, y: x @ y[..., ::2], narrow(16, 131, 7), narrow(16, 7, 12))


def check_few_rows_against_one_weight():
    stack, weight = floats(9, 12, 16), frozen(24, 16)
    for function in (
        lambda x, w: F.linear(x.transpose(0, 1), w, w[:, 0]),
        lambda x, w: w @ x.permute(1, 2, 0),
        lambda x, w: x.bmm(w.T.expand(9, -1, -1)),
        lambda x, w: w[None].repeat(9, 1, 1) @ x.mT,
    ):
        assert_rewritten("one product", function, stack, weight)
    assert_rewritten("one product", lambda x, w: x @ w.expand(9, 16, 24), stack, floats(16, 24))
    assert_rewritten("one product", torch.matmul, floats(2, 3, 9, 16), floats(2, 1, 16, 24))


def check_projections_of_multi_head_attention():
    def attend(x, memory, weight, out):
        query, key = x.transpose(0, 1), memory.permute(1, 0, 2)
        rest = 16, 2, weight, None, None, None, False, 0.0, out, None
        return F.multi_head_attention_forward(query, key, key, *rest)

    inputs = floats(3, 7, 16), floats(3, 5, 16)
    assert_rewritten("multi-head", attend, *inputs, frozen(48, 16), frozen(16, 16), count=2)
    assert not sites_of(attend, *inputs, floats(48, 16), frozen(16, 16))[0]


def check_quantized_weights():
    codes, scale = integers(-127, 128, 37, 300, dtype=torch.int8), narrow(37, trained=False) / 100
    for rows, function in (
        ((1,), lambda x, w, s: (x @ w.to(x.dtype).t()) * s),
        ((2, 1), lambda x, w, s: F.linear(x, s[:, None] * w.type_as(x), s)),
        ((), lambda x, w, s: x @ (w.T * s)),
        ((11,), lambda x, w, s: torch.einsum("mk,nk->nm", x, w.to(torch.uint8).to(x.dtype) * 0.01)),
    ):
        assert_rewritten("as it is read", function, narrow(*rows, 300, trained=False), codes, scale)

    def with_zeros(x, w, s, z):
        return x @ ((w.view(37, 3, 96).int() - z).view(-1, 48) * s.view(-1, 1)).view(37, -1).T

    def interleaved(x, w, s, z):
        packed = w[:, :144].to(torch.uint8)
        return F.linear(x, (torch.stack([packed >> 4, packed & 15], -1).view(37, 6, 48) * s).flatten(1))

    def by_halves(x, w, s, z):
        packed = w[:, :144]
        codes = torch.cat([packed & 15, (packed >> 4) & 15], dim=1).view(37, 6, 48).to(x)
        return F.linear(x, ((codes - 8) * s).flatten(1))

    by_group, zeros = narrow(37, 6, 1, trained=False) / 100, integers(0, 16, 37, 3, 1)
    for rows, function in (
        (1, lambda x, w, s, z: F.linear(x, (w.view(37, 6, 48).to(x.dtype) * s).flatten(1))),
        (3, with_zeros),
        (1, interleaved),
        (5, by_halves),
        (2, lambda x, w, s, z: x @ ((w.T.contiguous().to(x.dtype) - z[:, 0, 0]) * s[:, 0, 0])),
    ):
        x = narrow(rows, 288, trained=False)
        assert_rewritten("as it is read", function, x, codes[:, :288].contiguous(), by_group, zeros)

    def signed_halves(x, w):
        return F.linear(x, torch.cat([w & 15, w >> 4], 1).to(x))

    assert sites_of(signed_halves, narrow(1, 600, trained=False), codes) == ([], [])

    def by_odd_group(x, w, s):
        return F.linear(x, (w.view(37, 3, 100) * s[:, None, None]).flatten(1))

    def shifted_last(x, w, s):
        return F.linear(x, w * s[:, None] - 1)

    def by_input(x, w, s):
        return F.linear(x, w * x)

    for function in by_odd_group, shifted_last, by_input:
        assert_rewritten("multiply and sum", function, narrow(1, 300, trained=False), codes, scale)


def check_bias_of_baddbmm():
    def experts(bias, x, weight):
        return F.gelu(torch.baddbmm(bias, x, weight, beta=2, alpha=0.25))

    inputs = floats(3, 1, 24), floats(3, 10, 16), floats(3, 16, 24)
    assert_rewritten("bias", experts, *inputs)
    assert_rewritten("bias", under_autocast(experts), *inputs)
    assert sites_of(experts, floats(3, 10, 24), *inputs[1:]) == ([], [])
    assert sites_of(lambda *each: torch.baddbmm(*each), *inputs) == ([], [])


def check_unaligned_sizes():
    def viewed(x, weight, bias):
        return F.linear(x, weight, bias).view(-1)

    assert_rewritten("padded", under_autocast(viewed), floats(3, 20, 21), floats(30, 21), floats(30))
    assert_rewritten("padded", torch.bmm, narrow(2, 70, 67), narrow(2, 67, 72))
    assert sites_of(viewed, floats(60, 21), floats(30, 21), floats(30)) == ([], [])


def check_dynamic_shapes():
    def products(x, y, weight):
        torch._check(x.shape[2] == 6)
        return x[:, :1] @ x.mT, y.transpose(0, 1) @ weight

    batches = [(narrow(b, n, 6), floats(n, b, 8), frozen(8, 12)) for b, n in ((17, 9), (3, 40), (2, 2))]
    cases.assert_one_graph("matmul", "one product", products, batches)


def check_checkpointing_and_inductor():
    def block(x, weight):
        return F.linear((x @ x.mT).flatten(1).tanh(), weight)

    def checkpointed(*inputs):
        return torch.utils.checkpoint.checkpoint(block, *inputs, use_reentrant=False)

    inputs = floats(16, 5, 24) / 5, floats(1, 25)
    assert_rewritten("a product", under_autocast(checkpointed), *inputs, count=2, inductor=DEVICE == "cuda")


def check_only_what_pays():
    def count(function, *shapes, trained=True):
        inputs = [unfilled(*shape, trained=trained) for shape in shapes]
        return [len(each) for each in sites_of(lambda *given: function(*given), *inputs, any_size=False)]

    assert count(torch.bmm, (50_000, 5, 64), (50_000, 64, 5)) == [1, 0]
    assert count(F.linear, (4, 2048, 1024), (4096, 1024)) == [0, 0]
    assert count(F.linear, (1, 4096), (8192, 4096), trained=False) == [0, 0]
    assert count(torch.matmul, (8, 12, 512, 64), (8, 12, 64, 512)) == [0, 0]
    assert count(F.linear, (32, 768), (2, 768)) == [0, 0]


if __name__ == "__main__":
    main(globals())
