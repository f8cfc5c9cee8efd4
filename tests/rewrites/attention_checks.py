"""rewrite=attention against float64 eager code."""

import copy
import functools
import itertools
import math
import random

import torch
import torch.nn.functional as F
from harness import DEVICE, NARROW, assert_as_exact, left_alone, main, results, rewriting, rewritten
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

SKIPS, CAUSAL, FUSED = "skips what is masked", "is_causal", "became one kernel"


def tensor(*shape, dtype=NARROW, grad=True):
    return torch.randn(*shape, device=DEVICE).to(dtype).requires_grad_(grad)


def operands(batch=1, heads=2, queries=70, keys=70, size=16, shared=None, **kind):
    shared = shared or heads
    return [
        tensor(batch, n, length, size, **kind)
        for n, length in ((heads, queries), (shared, keys), (shared, keys))
    ]


def positions(length):
    return torch.arange(length, device=DEVICE)


def causal(length):
    return positions(length)[:, None] >= positions(length)


def packed(length, pick):
    document = torch.bucketize(
        positions(length), torch.tensor(sorted(pick.sample(range(length), 2)), device=DEVICE)
    )
    return causal(length) & (document[:, None] == document)


def masks(length, pick):
    at, cut = positions(length), pick.randrange(1, length)
    yield causal(length)
    yield packed(length, pick)
    yield causal(length) & (at >= cut)  # padded on the left, so its first rows are empty
    yield (at[:, None] - at).abs() < 40
    yield causal(length) & ((at < 4) | (at[:, None] - at < 20))
    yield torch.rand(length, length, device=DEVICE) < 0.5
    yield torch.ones(length, length, device=DEVICE, dtype=torch.bool)
    yield torch.zeros(length, length, device=DEVICE, dtype=torch.bool)


def reference(q, k, v, mask=None, **options):
    """Eager code takes the path whose empty rows are 0 on every device."""
    if torch.compiler.is_compiling():
        return F.scaled_dot_product_attention(q, k, v, mask, **options)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(q, k, v, mask, **options)


def agrees(function, *inputs, says, **options):
    with rewriting("attention") as sites:
        assert_as_exact(function, torch.compile(function, fullgraph=True, **options), *inputs)
    assert rewritten(sites) and all(says in each for each in rewritten(sites)) and not left_alone(sites), (
        sites
    )


def stays(function, *inputs, because):
    with rewriting("attention") as sites:
        assert_as_exact(function, torch.compile(function, fullgraph=True), *inputs)
    assert not rewritten(sites) and [because in each for each in left_alone(sites)] == [True] * bool(
        because
    ), sites


def check_any_mask_with_one_compile():
    pick = random.Random(0)
    with rewriting("attention") as sites:
        compiled = torch.compile(reference, dynamic=True)
        for mask in masks(260, pick):
            assert_as_exact(reference, compiled, *operands(heads=1, queries=260, keys=260), mask)
        for length in (5, 64, 128, 193):
            assert_as_exact(
                reference, compiled, *operands(heads=1, queries=length, keys=length), packed(length, pick)
            )
    assert len(rewritten(sites)) == 1, sites


def check_shapes_and_types():
    pick = random.Random(1)
    for _ in range(10):
        batch, shared, group = pick.choice([1, 2]), pick.choice([1, 2]), pick.choice([1, 2])
        queries, keys, size = (
            pick.choice([1, 7, 64, 130]),
            pick.choice([9, 64, 150]),
            pick.choice([8, 24, 32]),
        )
        q, k, v = operands(
            batch, shared * group, queries, keys, size, shared, dtype=pick.choice([NARROW, torch.float32])
        )
        v = tensor(*v.shape[:3], pick.choice([size, 16]), dtype=v.dtype)
        shape = [pick.choice([1, each]) for each in (batch, shared * group, queries)]
        ends = torch.randint(0, keys + 1, (*shape, 1), device=DEVICE)
        agrees(lambda *given: reference(*given, enable_gqa=True), q, k, v, positions(keys) < ends, says=SKIPS)


def check_additive_masks():
    shown = causal(200) & (positions(200) >= 70)
    slopes = -0.1 * (positions(200)[:, None] - positions(200))
    with rewriting("attention") as sites:
        compiled = torch.compile(reference)
        for plain, hidden in itertools.product(
            (0.0, slopes), (-math.inf, torch.finfo(torch.float32).min, -3.0)
        ):
            inputs = operands(heads=1, queries=200, keys=200, dtype=torch.float32)
            assert_as_exact(reference, compiled, *inputs, torch.where(shown, plain, hidden))
    assert len(rewritten(sites)) == 1, sites


def check_fixed_masks_go_to_torch():
    def additive(q):
        return torch.full((70, 70), -math.inf, device=q.device, dtype=q.dtype).triu_(1)

    def written(q):
        mask = q.new_zeros(70, 70)
        mask.masked_fill_(~causal(70), -math.inf)
        return mask

    for make in (lambda q: causal(70)[None, None].expand(1, 2, -1, -1), additive, written):
        agrees(lambda q, k, v, make=make: reference(q, k, v, make(q)), *operands(), says=CAUSAL)


def check_masks_that_only_look_fixed():
    def changed(q, k, v, extra):
        mask = causal(70)
        mask[:, 60] = extra
        return reference(q, k, v, mask)

    def changed_between(q, k, v):
        mask = causal(70)
        first = reference(q, k, v, mask)
        mask[5:].fill_(True)
        return first + reference(q, k, v, mask)

    agrees(changed, *operands(), torch.ones(70, dtype=torch.bool, device=DEVICE), says=SKIPS)
    agrees(changed_between, *operands(), says="")
    agrees(lambda q, k, v: reference(q, k, v, causal(71)[1:, :70]), *operands(), says=SKIPS)
    agrees(lambda q, k, v: reference(q, k, v, causal(70)[40:]), *operands(queries=30), says=SKIPS)
    with rewriting("attention") as sites:
        torch.compile(lambda q, k, v: reference(q, k, v, torch.rand(70, 70, device=DEVICE) < 2))(*operands())
    assert SKIPS in rewritten(sites)[0]


def check_repeated_heads():
    spellings = (
        lambda x: x.repeat_interleave(2, 1),
        lambda x: x[:, :, None].expand(-1, -1, 2, -1, -1).reshape(1, 4, 70, 16),
        lambda x: torch.repeat_interleave(x.transpose(1, 2), repeats=2, dim=2).permute(0, 2, 1, 3),
    )
    for repeat in spellings:
        function = lambda q, k, v, r=repeat: reference(q, r(k), r(v), is_causal=True)  # noqa: E731
        agrees(function, *operands(heads=4, shared=2), says="no longer repeated")
    # These give head h the keys of h % 2, which is not what a group means.
    for tile in (
        lambda x: x.repeat(1, 2, 1, 1),
        lambda x: x[:, None].expand(-1, 2, -1, -1, -1).reshape(1, 4, 70, 16),
    ):
        stays(lambda q, k, v, r=tile: reference(q, r(k), r(v)), *operands(heads=4, shared=2), because="")
        mixed = lambda q, k, v, mask, r=tile: reference(q, spellings[0](k), r(v), mask)  # noqa: E731
        agrees(mixed, *operands(heads=4, shared=2), causal(70), says=SKIPS)


def check_a_static_cache():
    def decode(q, k, v, new, position):
        k, v = k.clone().index_copy_(2, position, new), v.clone().index_copy_(2, position, new)
        shown = (positions(1100) <= position) & (position < 1099)
        return reference(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), shown.view(1, 1, 1, -1))

    with rewriting("attention") as sites:
        compiled = torch.compile(decode)
        for position in (0, 63, 700, 1098, 1099):
            inputs = (*operands(1, 2, 1, 1100, shared=1, grad=False), tensor(1, 1, 1, 16, grad=False))
            assert_as_exact(decode, compiled, *inputs, torch.tensor([position], device=DEVICE))
    assert len(rewritten(sites)) == 1, sites


def check_spellings_by_hand():
    def plain(q, k, v, mask, bias):
        return (q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))).softmax(-1) @ v

    def filled(q, k, v, mask, bias):
        scores = torch.matmul(q * 0.25, k.mT)
        scores.masked_fill_(mask == 0, -math.inf)
        return torch.matmul(F.softmax(scores, dim=-1, dtype=torch.float32).to(v.dtype), v).view(4, -1)

    def summed(q, k, v, mask, bias):
        scores = torch.einsum("bihd,bjhd->bhij", q.transpose(1, 2), k.transpose(1, 2)) - 2 * bias
        scores = scores * torch.full((), 0.3, device=q.device)
        scores = scores - scores.amax(-1, keepdim=True).detach()
        return torch.einsum("b h i j, b h j d -> b i h d", torch.softmax(scores, 3), v)

    def flat(q, k, v, mask, bias):
        q, k, v = (each.flatten(0, 1) for each in (q, k, v))
        scores = torch.baddbmm(bias.repeat(2, 1, 1), q, k.transpose(1, 2), beta=0.5, alpha=0.25).view(
            2, 2, 70, 70
        )
        scores = torch.where(mask, scores, torch.finfo(NARROW).min)
        return torch.bmm(scores.softmax(-1).view(4, 70, 70), v)

    def windows(q, k, v, mask, bias):
        scores = (q @ k.mT + bias).view(1, 2, 2, 70, 70) + bias[None, :, None]
        return scores.view(2, 2, 70, 70).softmax(-1) @ v

    def one_key_head(q, k, v, mask, bias):
        scores = torch.einsum("...id,...jd->...ij", q, k[:, :1]).mul(0.2).masked_fill(~mask, -math.inf)
        return scores.softmax(dim=-1).matmul(v[:, :1])

    def capped(q, k, v, mask, bias):
        scores = 3 * torch.tanh(q @ k.mT * 0.5 / 3) + bias
        return scores.masked_fill(~mask, -math.inf).softmax(-1) @ v

    def only_capped(q, k, v, mask, bias):
        return (q @ k.mT).div(4).tanh().mul(2).softmax(-1) @ v

    def expanded(q, k, v, mask, bias):
        scores = q @ k.mT
        return scores.masked_fill_((mask == 0).expand_as(scores), -math.inf).softmax(-1) @ v

    def kept_for_debugging(q, k, v, mask, bias):
        scores = q @ k.mT
        scores.detach().clone()
        return scores.softmax(-1) @ v

    for function in (
        expanded,
        kept_for_debugging,
        capped,
        only_capped,
        plain,
        filled,
        summed,
        flat,
        windows,
        one_key_head,
    ):
        mask = (
            causal(70) & (torch.rand(2, 1, 70, 70, device=DEVICE) < 0.8) | torch.eye(70, device=DEVICE).bool()
        )
        agrees(function, *operands(batch=2), mask, tensor(2, 70, 70), says=FUSED)


def check_empty_rows_by_hand():
    """A finite fill gives them the mean of the values, and minus infinity gives NaN."""

    def attend(q, k, v, mask, bias, fill):
        scores = q @ k.mT if bias is None else q @ k.mT + bias
        return scores.masked_fill(~mask, fill).softmax(-1) @ v

    inputs = (
        *operands(heads=1, queries=200, keys=200, dtype=torch.float32),
        causal(200) & (positions(200) >= 70),
    )
    for bias in (None, tensor(200, 200, dtype=torch.float32)):
        agrees(attend, *inputs, bias, -1e9, says=FUSED)
    with rewriting("attention"):
        assert torch.equal(
            torch.compile(attend)(*inputs, None, -math.inf).isnan(), attend(*inputs, None, -math.inf).isnan()
        )


def check_a_learnt_bias_beside_an_additive_mask():
    """Where the bias hides what the mask shows, the masked scores decide."""

    def attend(q, k, v, bias, mask):
        return (q @ k.mT + bias + mask).softmax(-1) @ v

    agrees(attend, *operands(2, 1, 70, 100), tensor(70, 100), tensor(2, 1, 1, 100, grad=False), says=FUSED)
    inputs = operands(2, 1, 150, 150, dtype=torch.float32)
    bias = torch.randn(150, 150, device=DEVICE)
    bias[7, :70] = -math.inf
    for hidden in (-1e9, -math.inf):
        mask = torch.where(
            positions(150) < torch.tensor([70, 150], device=DEVICE).view(2, 1, 1, 1), 0, hidden
        )
        agrees(attend, *inputs, bias.clone().requires_grad_(), mask, says=FUSED)


def with_sink(scores, sink, v):
    joined = torch.cat([scores, sink.view(1, -1, 1, 1).expand(*scores.shape[:3], 1)], -1)
    return (joined - joined.max(-1, keepdim=True).values).softmax(-1)[..., :-1].to(v.dtype) @ v


def check_sinks():
    """A row that sees no key gives all its weight to the sink, whatever hides the keys."""

    def added(q, k, v, sink, mask):
        k, v = (each.repeat_interleave(2, 1) for each in (k, v))
        hidden = q.new_zeros(mask.shape).masked_fill(~mask, torch.finfo(q.dtype).min)
        return with_sink(q @ k.mT * 0.25 + hidden, sink, v)

    def filled(q, k, v, sink, mask):
        return with_sink((q @ k.mT * 0.25).masked_fill(~mask, -math.inf), sink, v)

    def first_and_zero(q, k, v, sink, mask):
        scores = (q @ k.mT).masked_fill(~causal(150), -math.inf).flatten(0, 1)
        joined = torch.cat((q.new_zeros(2, 150, 1), scores), dim=2)
        return joined.softmax(-1)[:, :, 1:] @ v[0]

    mask, sink = causal(150) & (positions(150) >= 70), 3 * tensor(2, dtype=torch.float32)
    for dtype in (NARROW, torch.float32):
        inputs = operands(2, 2, 150, 150, shared=1, dtype=dtype)
        agrees(added, *inputs, sink.to(dtype), mask, says=FUSED, dynamic=True)
    for function in (filled, first_and_zero):
        agrees(function, *operands(1, 2, 150, 150, dtype=torch.float32), sink, mask, says=FUSED)
    for keys in (100, 1100):  # the longer ones are split
        shown = positions(keys) < torch.tensor([0, 90], device=DEVICE).view(2, 1, 1, 1)
        for function, shared in ((added, 1), (filled, 2)):
            inputs = operands(2, 2, 1, keys, shared=shared, grad=False, dtype=torch.float32)
            agrees(function, *inputs, sink.detach(), shown, says=FUSED)


def check_columns_that_are_no_sinks():
    def joined(scores, column):
        return torch.cat([scores, column], -1)

    def shifted(q, k, v, column):
        scores = q @ k.mT
        return joined(scores - scores.amax(-1, keepdim=True), column).softmax(-1)[..., :-1] @ v

    inputs = (*operands(queries=20, keys=20), tensor(1, 2, 20, 1))
    stays(shifted, *inputs, because="shifted before")
    stays(
        lambda q, k, v, c: (joined(q @ k.mT, c) / 4).softmax(-1)[..., :-1] @ v,
        *inputs,
        because="after a sink",
    )
    stays(lambda q, k, v, c: joined(q @ k.mT, c).softmax(-1)[..., 1:] @ v, *inputs, because="")
    stays(lambda q, k, v, c: (q @ k.mT).softmax(-1)[..., 1:] @ v[:, :, 1:], *inputs, because="")
    stays(lambda q, k, v, c: joined(q @ k[:, :, 1:].mT, c).softmax(-1) @ v, *inputs, because="")


def check_learnt_temperatures():
    def cosine(q, k, v, factor, bias):
        scores = F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT
        return (scores * factor + bias).softmax(-1) @ v

    def divided(q, k, v, factor, bias):
        scores = (
            torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).view(2, 16, 20, 20) / (1 + factor.abs()) * 0.25
        )
        return scores.masked_fill(~causal(20), -math.inf).softmax(-1) @ v

    def after_the_bias(q, k, v, factor, bias):
        return ((q @ k.mT + bias) * factor).softmax(-1) @ v

    wide = {"dtype": torch.float32}
    inputs, bias = operands(2, 16, 20, 20, **wide), tensor(16, 20, 20, **wide)
    for function, shape in ((cosine, (16, 1, 1)), (cosine, (2, 1, 20, 1)), (divided, (16, 1, 1))):
        agrees(function, *inputs, tensor(*shape, **wide), bias, says=FUSED)
    agrees(divided, *inputs, torch.tensor(-0.5, device=DEVICE), bias, says=FUSED)
    stays(after_the_bias, *inputs, tensor(16, 1, 1, **wide), bias, because="by a tensor")
    stays(cosine, *inputs, tensor(20, **wide), bias, because="by a tensor")
    stays(cosine, *(each.half() for each in (*inputs, tensor(16, 1, 1), bias)), because="overflow")


def check_a_strided_bias():
    table = tensor(49, 49, 2)
    agrees(
        lambda q, k, v, t: reference(q, k, v, t.permute(2, 0, 1)[None]),
        *operands(3, 2, 49, 49),
        table,
        says=FUSED,
    )


def check_torchs_fallback_is_costed_in_float32():
    """At T5's size the kernel pays only because the fallback widens its operands."""

    def attend(q, k, v, table):
        return F.scaled_dot_product_attention(q, k, v, table.permute(2, 0, 1)[None], 0.1)

    with FakeTensorMode(), rewriting("attention", any_size=False) as sites:
        torch.compile(attend)(*operands(8, 16, 512, 512, 64), tensor(512, 512, 16))
    assert len(rewritten(sites)) == 1, sites


def check_dropout():
    """With one-hot values the result shows which weights were dropped. The gradients must follow those."""

    def attend(q, k, v, bias):
        return F.dropout((q @ k.mT + bias).softmax(-1), 0.25) @ v

    q, k, v = operands(2, 2, 100, 64, size=64, dtype=torch.float32)
    q, bias, one_hot = (
        q.detach().mul(0.1).requires_grad_(),
        tensor(100, 64, dtype=torch.float32),
        torch.eye(64).to(v),
    )
    with rewriting("attention") as sites:
        compiled = torch.compile(attend)

        def seeded(*inputs):
            torch.manual_seed(1)
            return compiled(*inputs)

        kept = seeded(q, k, one_hot.expand_as(v).clone().requires_grad_(), bias) != 0
        assert_as_exact(
            lambda q, k, v, bias: ((q @ k.mT + bias).softmax(-1) * kept / 0.75) @ v, seeded, q, k, v, bias
        )
        assert not torch.equal(compiled(q, k, v, bias), compiled(q, k, v, bias))
    assert len(rewritten(sites)) == 1, sites
    assert abs(kept.float().mean() - 0.75) < 0.015
    for dim in range(4):
        alike = (kept == kept.roll(1, dim)).float().mean()
        assert abs(alike - (0.75**2 + 0.25**2)) < 0.025, dim


def check_torchs_own_modules():
    def padded(layer, x, padding):
        return layer(x, src_key_padding_mask=padding)

    def unread_weights(layer, x, padding):
        return layer.self_attn(x, x, x, padding, attn_mask=~causal(x.shape[1]))[0]

    def read_weights(layer, x, padding):
        return layer.self_attn(x, x, x, padding)

    narrow = torch.nn.TransformerEncoderLayer(32, 2, 32, 0.0, "gelu", batch_first=True, device=DEVICE)
    layers = {torch.float32: narrow, torch.float64: copy.deepcopy(narrow).double()}
    for function, says in ((padded, SKIPS), (unread_weights, FUSED), (read_weights, "also read by")):
        with rewriting("attention") as sites:
            compiled = functools.partial(torch.compile(function, dynamic=True, fullgraph=True), narrow)
            for length in (70, 33):
                padding = positions(length) >= torch.tensor([[5], [length], [20]], device=DEVICE)
                eager = lambda x, padding, f=function: f(layers[x.dtype], x, padding)  # noqa: E731
                assert_as_exact(eager, compiled, tensor(3, length, 32, dtype=torch.float32), padding)
        assert [says in site["summary"] for site in sites] == [True], sites


def check_near_misses():
    def scores(q, k):
        return q @ k.mT * 0.25

    def returned(q, k, v):
        weights = scores(q, k).softmax(-1)
        return weights @ v, weights

    def overwritten(q, k, v):
        k = k.clone()
        weights = scores(q, k).softmax(-1)
        k.zero_()
        return weights @ v

    def recorded(q, k, v, record):
        weights = scores(q, k).softmax(-1)
        record.copy_(weights.detach())
        return weights @ v

    def only_math(q, k, v):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, k, v, causal(70))

    stays(returned, *operands(), because="also returned")
    stays(overwritten, *operands(grad=False), because="changed in place")
    stays(recorded, *operands(), tensor(1, 2, 70, 70, grad=False), because="also read by detach")
    stays(only_math, *operands(), because="restricts")
    stays(lambda q, k, v: (scores(q, k) + q[..., :1]).tanh().softmax(-1) @ v, *operands(), because="tanh")
    stays(
        lambda q, k, v: scores(q, k).masked_fill(~causal(70), -5).softmax(-1) @ v,
        *operands(),
        because="need not hide",
    )
    stays(
        lambda q, k, v: scores(q.float(), k.float()).softmax(-1).to(v.dtype) @ v, *operands(), because="types"
    )
    stays(lambda q, k, v: scores(q, k).softmax(-2) @ v, *operands(), because="")
    stays(lambda q, k, v: scores(q, k).softmax(-1).mT @ v, *operands(), because="")
    stays(lambda q, k, v: v.mT @ scores(q, k).softmax(-1), *operands(), because="")
    stays(reference, *operands(), because="")
    with rewriting("attention", any_size=False) as sites:
        torch.compile(reference)(*operands(), causal(70))
    assert left_alone(sites) == ["the predicted gain is too small"]


def check_checkpointing_and_autocast():
    def block(q, k, v, mask):
        return (q @ k.mT / 4).masked_fill(~mask, -math.inf).softmax(-1) @ v

    def model(q, k, v, mask):
        with torch.autocast(DEVICE, NARROW):
            return checkpoint(block, q, k, v, mask, use_reentrant=False).to(q.dtype)

    inputs = (*operands(dtype=torch.float32), causal(70))
    agrees(model, *inputs, says=FUSED)


def check_every_layer_reads_the_bias_before_its_expansion():
    def layers(q, k, v, bias):
        bias = bias.expand(3, -1, -1, -1).contiguous()
        for _ in range(2):
            q = (q @ k.mT + bias).softmax(-1) @ v
        return q

    with rewriting("attention"):
        result = torch.compile(layers)(*operands(3, 2, 32, 32), tensor(1, 2, 32, 32))
    assert (3, 2, 32, 32) not in [each.shape for each in result.grad_fn.saved_tensors]
    agrees(layers, *operands(3, 2, 32, 32), tensor(1, 2, 32, 32), says=FUSED)


def check_a_mask_is_summarized_once():
    def layers(q, k, v, mask):
        for _ in range(3):
            q = reference(q, k, v, mask[:, :, :, : k.shape[2]])
        return q

    with rewriting("attention"):
        compiled, inputs = torch.compile(layers), (*operands(grad=False), causal(70)[None, None])
        results(compiled, inputs)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            results(compiled, inputs)
    counts = {event.key: event.count for event in profile.key_averages()}
    assert (counts["kernlint::block_mask"], counts["kernlint::attention"]) == (1, 3)


if __name__ == "__main__":
    main(globals())
