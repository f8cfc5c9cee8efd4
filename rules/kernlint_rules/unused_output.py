"""A large output is returned beside the loss, and its gradient is dense zeros.

## What it does

It finds a training graph that returns a scalar, and also a large tensor that the scalar was computed from,
such as a language model's logits. A capture shows whether its gradient is zeros. Of a dump, it assumes that
only the scalar is differentiated: where the tensor does enter another loss, nothing is wasted.

## Why it is bad

A compiled backward graph takes a gradient for every output. For one that the loss did not use, autograd
allocates a tensor of zeros, and the graph reads and adds it. A returned tensor also cannot be overwritten by
its own gradient.

## Example

```python
torch.compile(model)(input_ids=tokens, labels=tokens).loss.backward()  # also returns the logits
```

A two-layer Llama with 8,192 tokens and a vocabulary of 128,256 took 35.8 ms and 8.00 GiB on an H100. Compiled
to return only the loss, it took 34.5 ms and 4.46 GiB.

## Remedies

- Compile a function that returns only the loss: `torch.compile(lambda **batch: model(**batch).loss)`.
  Where a trainer compiles the model for you, give it a module whose `forward` returns only the loss.
- If the tensor is needed for metrics, return it with `.detach()`, or compute the metrics inside.

## Not reported

An output that the scalar does not depend on, such as hidden states beside a router's loss, and graphs with no
backward pass in the input.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.outputs import SpareOutput, spare_outputs, zero_gradients
from kernlint.analysis.patterns.regions import cost_of
from kernlint.rule import Finding, Option, Options, ProgramAnalysis, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, plural

_REMEDIES = (
    Remedy("source", "compile a function, or a module around the model, that returns only the loss"),
    Remedy("source", "if the output is needed only for metrics, return it with .detach()"),
)


@rule(
    "unused-output",
    scope="program",
    options={"min-mib": Option(16, "Leave out outputs smaller than this many MiB.")},
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for analysis in program.analyses:
        if analysis.backward:
            spare = spare_outputs(analysis.flow, analysis.backward.flow)
            large = [each for each in spare if each.gradient.size >= options["min-mib"] * 2**20]
            zeros = zero_gradients(program, analysis.backward) if large else None
            yield from _explain(
                [each for each in large if zeros is None or each.is_among(zeros)], zeros is not None
            )


def _explain(large: list[SpareOutput], is_seen: bool) -> Iterator[Finding]:
    for group in by_cause(large, lambda each: each.is_logits).values():
        group.sort(key=lambda each: -each.gradient.size)
        (result, gradient, is_logits, is_copy), regions = group[0], [each.region for each in group]
        total = sum(each.gradient.size for each in group)
        yield finding(
            "warning",
            "high" if is_logits or is_seen else "medium",
            f"an output ({gradient.extent}) is returned beside the loss, and its gradient is dense zeros",
            cause="beside the loss",
            at=(
                *(each.at() for each in group),
                *(work.at() for each in group for work in each.gradient.readers),
            ),
            cost=cost_of(regions),
            details=(
                "the capture saw autograd make those zeros"
                if is_seen
                else "assumed: only the loss is differentiated, which a dump cannot show",
                f"it is {result}, which the loss {'does not need' if is_copy else 'is computed from'}",
                "autograd fills its gradient with zeros, and a kernel reads and adds them",
                f"so it is for {plural(len(group), 'output')} of {format_bytes(total)}"
                if group[1:]
                else None,
            ),
            offers=_REMEDIES,
            data={"outputs": [each.result.buffer.name for each in group], "bytes": total},
        )
