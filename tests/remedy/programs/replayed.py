"""Under CUDA graphs: results that are kept only after the warm-up, and an ordinary training loop."""

import json
import sys

import torch

import kernlint

if "guarded" in sys.argv:
    kernlint.apply(safeguards=True, strict=True)


def outcome(kept, right):
    try:
        return "right" if torch.allclose(kept(), right, atol=1e-4) else "wrong"
    except RuntimeError as error:
        return "raises" if ".clone()" in str(error) else str(error)


layer, batches = torch.nn.Linear(64, 64).cuda(), torch.randn(12, 8, 64, device="cuda")
compiled, report = torch.compile(layer, mode="reduce-overhead"), {}
with torch.no_grad():
    for batch in batches:
        compiled(batch)
    kept, cloned = [compiled(batch)[0] for batch in batches], [compiled(batch).clone() for batch in batches]
    report["kept"] = outcome(lambda: torch.stack(kept), layer(batches)[:, 0])
    report["cloned"] = outcome(lambda: torch.stack(cloned), layer(batches))


def gradient(model, *micro_batches):
    layer.zero_grad()
    for batch in micro_batches:
        loss = model(batch).square().mean()
        loss.backward()
    return layer.weight.grad.clone()


trained = [gradient(compiled, batch) for batch in batches]
report["trained"] = outcome(lambda: trained[-1], gradient(layer, batches[-1]))
report["accumulated"] = outcome(lambda: gradient(compiled, *batches[:2]), gradient(layer, *batches[:2]))
print(json.dumps(report))
