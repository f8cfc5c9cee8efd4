"""Programs under which some setting would change the results, each beside one under which it would not."""

import sys

import torch
from torch import nn


def network(*more, width=256):
    layers = (layer for _ in range(12) for layer in (nn.Linear(width, width), nn.LayerNorm(width), *more))
    return nn.Sequential(*layers).cuda().bfloat16()


def batch(rows=32, width=256):
    return torch.randn(rows, width, device="cuda", dtype=torch.bfloat16)


@torch.no_grad()
def served(after=lambda model, outputs: outputs.clear()):
    model, outputs = network(), []
    compiled = torch.compile(model)
    for _ in range(6):
        outputs.append(compiled(batch()))
        after(model, outputs)


def averaged():
    served(lambda model, outputs: (outputs.clear(), model[0].weight.data.mul_(0.9)))


def kept():
    served(lambda model, outputs: None)


def compared_with_the_last():
    served(lambda model, outputs: len(outputs) > 1 and outputs.pop(0) - outputs[0])


def cloned():
    served(lambda model, outputs: outputs.append(outputs.pop().clone()))


def trained(*more, micro_batches=1):
    model = network(*more)[:6]
    compiled, optimizer = torch.compile(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        for _ in range(micro_batches):
            loss = compiled(batch()).sum()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def accumulated():
    trained(micro_batches=2)


def dropout():
    trained(nn.Dropout())


def attention_dropout():
    heads = torch.randn(2, 4, 128, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    attend = nn.functional.scaled_dot_product_attention
    torch.compile(lambda x: attend(x, x, x, dropout_p=0.1).sin())(heads).sum().backward()


def sums(function, rows, **options):
    torch.compile(function, options=options, dynamic=False)(
        batch(rows, 1024).float(), batch(rows, 1024).float()
    )


def of_a_sigmoid(a, _):
    return a.sigmoid().amax(-1), a.sigmoid().sum(0)


def ragged():
    sums(of_a_sigmoid, 40961)


def whole_rows():
    sums(lambda a, b: ((a * b).sum(1), (a * b).sum(0)), 40960)


def unfused(function=of_a_sigmoid, rows=139264):
    sums(function, rows, **{"triton.mix_order_reduction": False})


def unfused_ragged():
    unfused(rows=139265)


def unfused_into_a_cat():
    unfused(lambda a, b: (a.sum(1), torch.cat([a.sum(0), b.sum(0)])))


def encoded(uses_features):
    encoder = nn.Linear(4096, 4096).cuda().bfloat16()
    optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
    encode = torch.compile(lambda x: ((features := nn.functional.gelu(encoder(x))), features.abs().mean()))
    for _ in range(5):
        features, penalty = encode(batch(16384, 4096))
        (penalty + features.square().mean() if uses_features else penalty).backward()
        optimizer.step()


def used_output():
    encoded(True)


def unused_output():
    encoded(False)


def one_value_a_row():
    codes = batch(180_000).requires_grad_()
    torch.compile(lambda codes: (codes @ codes.T).float().logsumexp(-1).mean())(codes).backward()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        torch.compiler.reset()
        globals()[name]()
