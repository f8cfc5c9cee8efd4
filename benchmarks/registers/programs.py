"""Programs that widen the calibration set: the recorded dumps alone have too few spills.

Each function in PROGRAMS returns a step that compiles one body at several widths and row counts.
"""

import functools

import torch
import torch.nn.functional as F

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
NO_MIX_ORDER = {"triton.mix_order_reduction": False}
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def rand(*shape, dtype=BF16, grad=False):
    return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=grad)


def ids(high, *shape):
    return torch.randint(0, high, shape, device="cuda")


def rms(x, weight=None):
    return F.rms_norm(x, x.shape[-1:], weight)


def norm(x, weight=None, bias=None):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def run(body, *args, options=None):
    """Compile `body` afresh and run it, with its backward if any argument needs a gradient."""
    torch.compiler.reset()
    results = torch.compile(body, dynamic=False, options=options)(*args)
    if leaves := [arg for arg in args if arg.requires_grad]:
        results = results if isinstance(results, tuple) else (results,)
        torch.autograd.grad(results, leaves, [torch.randn_like(result) for result in results])


def trained(body, streams, vectors, *cases):
    """`body` takes `streams` matrices, then `vectors` rows. A case is (rows, width, dtype[, options])."""

    def step():
        for rows, width, dtype, *options in cases:
            matrices = [rand(rows, width, dtype=dtype, grad=True) for _ in range(streams)]
            weights = [rand(width, dtype=dtype, grad=True) for _ in range(vectors)]
            run(body, *matrices, *weights, options=options[0] if options else None)

    return step


def each(*calls):
    return lambda: [run(*call) for call in calls]


@program
def layer_norm():
    cases = (147456, 768, BF16), (70001, 5120, FP16), (147456, 4096, FP32), (139264, 8192, BF16)
    return trained(norm, 1, 2, *cases, (40000, 12288, BF16))


@program
def sandwich_norm():
    def body(x, y, inner, outer):
        h = x + rms(y, inner)
        return h, rms(h, outer)

    cases = (147456, 2304, BF16), (139264, 1024, BF16), (73728, 3584, BF16), (147456, 512, FP32)
    return trained(body, 2, 2, *cases, (65536, 1024, BF16, NO_MIX_ORDER))


@program
def modulated_norm():
    def body(x, branch, gate, scale, shift):
        h = x + gate * branch
        return h, norm(h) * (1 + scale) + shift

    return trained(
        body, 2, 3, (147456, 1152, BF16), (139264, 3072, BF16), (100003, 384, FP32), (32768, 8192, FP16)
    )


@program
def dropout_norm():
    def body(x, residual, inner_bias, weight, bias):
        return norm(F.dropout(x + inner_bias, 0.1) + residual, weight, bias)

    return trained(
        body, 2, 3, (139264, 1024, FP16), (147456, 2048, BF16), (69632, 4096, BF16), (150001, 256, FP32)
    )


@program
def gate_then_norm():
    def body(x, gate, weight):
        return rms(x * F.silu(gate), weight)

    return trained(
        body, 2, 1, (139264, 4096, BF16), (147456, 1536, BF16), (70000, 8192, BF16), (139264, 128, FP32)
    )


@program
def scaled_softmax():
    def body(x, temperature, bias):
        return (x * temperature + bias).softmax(-1)

    return trained(body, 1, 2, (139264, 1000, BF16), (147456, 4096, BF16), (69632, 2048, FP32))


@program
def cosine_head():
    def body(a, b, left, right):
        return F.normalize(a * left, dim=-1) * F.normalize(b * right, dim=-1)

    cases = (139264, 512, BF16), (147456, 2048, BF16), (69632, 768, FP32)
    return trained(body, 2, 2, *cases, (65536, 1024, BF16, NO_MIX_ORDER))


@program
def gelu_norm():
    def body(x, inner_bias, weight, bias):
        return norm(F.gelu(x + inner_bias), weight, bias)

    return trained(
        body, 1, 3, (139264, 2048, BF16), (147456, 3072, FP16), (32768, 16384, BF16), (139264, 640, FP32)
    )


@program
def parallel_norms():
    def body(x, *weights):
        return tuple(norm(x, weight, bias) for weight, bias in zip(weights[:3], weights[3:], strict=True))

    return trained(
        body, 1, 6, (139264, 1024, BF16), (69632, 2560, BF16), (147456, 320, FP16), (32768, 6144, BF16)
    )


@program
def mixed_streams():
    def body(a, b, c, *gains):
        h = gains[0] * a + gains[1] * b.tanh() + gains[2] * c
        return h * gains[3] + a, rms(h) * gains[4]

    cases = (139264, 512, BF16), (147456, 1280, BF16), (69632, 4096, BF16), (139264, 256, FP32)
    return trained(body, 3, 5, *cases, (65536, 768, BF16, NO_MIX_ORDER))


@program
def margins():
    def body(a, b):
        product = a.float() * b
        return product.sum(1), product.sum(0), (product * a).sum(0)

    shapes = (139264, 1024), (147456, 7168), (69632, 16384)
    return each(*((body, rand(*shape), rand(*shape)) for shape in shapes))


@program
def moments():
    def body(x, y):
        x, y = x.float(), y.float()
        return tuple((x**i * y**j).mean(-1) for i in range(4) for j in range(3) if i + j)

    def extremes(x, y):
        return *x.max(-1), *y.min(-1), *torch.var_mean(x * y, -1)

    return each(
        (body, rand(8192, 1024), rand(8192, 1024)),
        (body, rand(512, 30000), rand(512, 30000)),
        (extremes, rand(4096, 8192, dtype=FP32), rand(4096, 8192, dtype=FP32)),
        (extremes, rand(65536, 500), rand(65536, 500)),
    )


@program
def distillation():
    def body(student, teacher):
        p, q = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
        middle = torch.logaddexp(p, q)
        return (p.exp() * (p - middle) + q.exp() * (q - middle)).sum(-1)

    return each(*((body, rand(4096, width, grad=True), rand(4096, width)) for width in (1000, 32000)))


@program
def resampling():
    def image(dtype=FP32):
        return rand(16, 32, 96, 96, dtype=dtype)

    return each(
        (lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic"), image()),
        (lambda x: F.avg_pool2d(x, 5, 1, 2), image(BF16)),
        (
            lambda x, grid: F.grid_sample(x, grid, align_corners=False),
            image(),
            rand(16, 64, 64, 2, dtype=FP32),
        ),
        (lambda x: F.max_pool2d(x, 3, 2, 1), image(FP16).requires_grad_()),
    )


@program
def group_norm():
    def body(x, weight, bias):
        return F.silu(F.group_norm(x, 32, weight, bias))

    shapes = (32, 320, 64, 64), (64, 512, 8, 8)
    return each(
        *((body, *(rand(*s, grad=True) for s in (shape, shape[1:2], shape[1:2]))) for shape in shapes)
    )


@program
def physics():
    def lattice(*flows):
        density = sum(flows)
        speed = sum(flow * (index % 3 - 1) for index, flow in enumerate(flows)) / density
        return tuple(flow + (density * (1 + index * speed) - flow) / 3 for index, flow in enumerate(flows))

    def potential(a, b):
        distance = (a[:, None] - b[None]).square().sum(-1).sqrt()
        return (distance.pow(-1.3) * torch.erf(distance)).sum(-1)

    return each(
        (lattice, *(rand(1 << 22, dtype=FP32) for _ in range(19))),
        (lattice, *(rand(1 << 22, dtype=torch.float64) for _ in range(9))),
        (potential, rand(8192, 3, dtype=FP32), rand(8192, 3, dtype=FP32)),
        (potential, rand(8192, 3, dtype=torch.float64), rand(8192, 3, dtype=torch.float64)),
    )


@program
def sampling():
    def nucleus(x):
        ordered, order = x.softmax(-1).sort(-1, descending=True)
        return ordered.cumsum(-1) < 0.9, order

    def lookup(tokens, *tables):
        return norm(functools.reduce(torch.add, (table[tokens[i]] for i, table in enumerate(tables))))

    return each(
        (nucleus, rand(16384, 256, dtype=FP32)),
        (lambda x, y: (x * y).cumsum(-1) + x.cumprod(-1), rand(4096, 4096, dtype=FP32), rand(4096, 4096)),
        (lookup, ids(2048, 8, 32768), *(rand(2048, 1024) for _ in range(8))),
        (lambda a, b: (a + b.T).relu() * a.T, rand(8192, 8192), rand(8192, 8192)),
    )


@program
def rotary_norm():
    def body(q, k, cos, sin, q_weight, k_weight):
        def turned(x):
            left, right = x.chunk(2, -1)
            return x * cos + torch.cat((-right, left), -1) * sin

        return turned(rms(q, q_weight)), turned(rms(k, k_weight))

    def case(tokens, heads, width):
        streams = (rand(tokens, heads, width, grad=True) for _ in range(2))
        tables = (rand(tokens, 1, width) for _ in range(2))
        return body, *streams, *tables, rand(width, grad=True), rand(width, grad=True)

    return each(case(16384, 32, 128), case(32768, 8, 256), case(69632, 2, 1024))


@program
def offset_norm():
    def body(x, branch, weight, scale):
        h = (x + branch * scale).float()
        return (h * (h.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * (1 + weight.float())).to(x.dtype)

    cases = (139264, 2560, BF16), (147456, 5376, BF16), (69632, 1152, FP16), (139264, 896, FP32)
    return trained(body, 2, 2, *cases, (65536, 896, BF16, NO_MIX_ORDER))


@program
def hyper_connection():
    def body(a, b, c, d, *gains):
        streams = a, b, c, d
        h = rms(sum(gain * stream for gain, stream in zip(gains, streams, strict=False)), gains[4])
        return tuple(stream + h * gain.sigmoid() for gain, stream in zip(gains, streams, strict=False))

    cases = (139264, 768, BF16), (69632, 2048, BF16), (147456, 384, FP16)
    return trained(body, 4, 5, *cases, (65536, 1024, BF16, NO_MIX_ORDER))


@program
def clamped_glu():
    def body(gate, up, gate_bias, up_bias, weight):
        gate, up = (gate + gate_bias).clamp(max=7), (up + up_bias).clamp(-7, 7)
        return norm((up + 1) * gate * (1.702 * gate).sigmoid(), weight)

    cases = (139264, 2880, BF16), (69632, 1024, FP16), (147456, 448, FP32)
    return trained(body, 2, 3, *cases, (65536, 960, BF16, NO_MIX_ORDER))


@program
def factored_optimizer():
    def body(weight, gradient, rows, columns, momentum):
        squares = gradient.float().square() + 1e-30
        rows, columns = rows.lerp(squares.mean(1), 0.01), columns.lerp(squares.mean(0), 0.01)
        update = gradient * ((rows / rows.mean())[:, None] * columns).rsqrt()
        momentum = momentum.lerp(update / update.square().mean().sqrt().clamp(min=1), 0.1)
        return (weight - 0.01 * momentum).to(weight.dtype), rows, columns, momentum

    def case(n, m):
        return body, rand(n, m), rand(n, m), *(rand(*shape, dtype=FP32) for shape in ((n,), (m,), (n, m)))

    return each(case(151936, 4096), case(69632, 1024), case(4096, 11008))


@program
def quantized_norm():
    def body(x, residual, weight, smoothing):
        h = x + residual
        y = rms(h, weight).float() * smoothing
        scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-6) / 448
        return h, (y / scale).to(torch.float8_e4m3fn), scale, y.abs().amax(0)

    shapes = (139264, 1024), (69632, 7168), (8192, 640)
    return each(*((body, rand(n, m), rand(n, m), rand(m), rand(m, dtype=FP32)) for n, m in shapes))


@program
def policy_loss():
    def body(logits, reference, actions, advantage):
        p, q = (30 * (logits.float() / 30).tanh()).log_softmax(-1), reference.float().log_softmax(-1)
        ratio = (p - q).gather(-1, actions)[:, 0].exp()
        entropy, divergence = -(p.exp() * p).sum(-1), (p.exp() * (p - q)).sum(-1)
        return torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage) + entropy - divergence

    def case(n, m):
        return body, rand(n, m, grad=True), rand(n, m), ids(m, n, 1), rand(n, dtype=FP32)

    return each(case(4096, 49152), case(65536, 1024))


@program
def excited_block():
    def body(x, skip, weight, bias):
        h = F.hardswish(F.batch_norm(x, None, None, weight, bias, training=True))
        return F.mish(h * h.mean((2, 3), keepdim=True).sigmoid() + skip)

    def case(*shape, layout):
        images = (rand(*shape).contiguous(memory_format=layout).requires_grad_() for _ in range(2))
        return body, *images, rand(shape[1], grad=True), rand(shape[1], grad=True)

    return each(
        case(128, 96, 56, 56, layout=torch.channels_last),
        case(256, 480, 14, 14, layout=torch.contiguous_format),
    )
