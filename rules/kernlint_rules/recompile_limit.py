"""A function was compiled so often that Dynamo gave up, and it runs eagerly.

## What it does

It reports each function that hit `torch._dynamo.config.recompile_limit`, with the guard that failed last. It
reads torch's own warning in a log, or the same fact in a capture. Where the function is a library's, a
capture points at your line that calls it.

## Why it is bad

The program has paid for every compilation, and any call that fits none of them runs with no fusion at all.
torch says so once, among its other output.

## Example

```python
optimizer = torch.optim.AdamW(weights, lr=1e-3)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
update = torch.compile(lambda: optimizer.step())
```

Each new rate is a new constant. With `lr=torch.tensor(1e-3)` there is one graph, and the step took 72% less
GPU time on an H100.

## Remedies

- Pass a Python number that changes as a tensor.
- Mark a size that changes with `torch._dynamo.mark_dynamic`, or pad to a few sizes.
- Raise the limit only if there really are that few cases.

`TORCH_LOGS=recompiles` prints the guard that failed each time.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernlint.analysis.step.compiler_events import Slowdown, cause_of, event_groups, lost_by, place_of
from kernlint.rule import Finding, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import plural

# By what the failed guard looks like.
_REMEDIES = {
    r"\['lr'\]": "give the optimizer its learning rate as a tensor: lr=torch.tensor(1e-3)",
    r"(size|stride) mismatch|\.size\(\)": "pad the size that changes, or use torch._dynamo.mark_dynamic",
    r"== -?\d": "pass the Python number that changes as a tensor",
    r"": "keep what the failed guard checks the same from call to call",
}
_RAISE = Remedy(
    "source",
    "raise torch._dynamo.config.recompile_limit",
    caveat="It helps only if there are few more cases: each one is compiled.",
)


@rule("recompile-limit", scope="program", needs_material_cost=False)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for group in event_groups(program, "recompile-limit"):
        first = group[0]
        lost = lost_by(program, group) if first.eager_function else Slowdown()
        remedy = next(text for pattern, text in _REMEDIES.items() if re.search(pattern, first.reason))
        yield finding(
            "warning",
            "high",
            f"{first.function or 'a function'} hit the recompile limit of {first.count}, and runs eagerly",
            cause=cause_of(program, first),
            at=place_of(first),
            cost=lost.cost,
            details=[
                f"the guard that failed last: {first.reason}" if first.reason else None,
                f"a step launches {plural(lost.eager_ops, 'operator')} eagerly" if lost.eager_ops else None,
            ],
            offers=[Remedy("source", remedy), _RAISE],
            data={"function": first.function, "limit": first.count, "reason": first.reason},
        )
