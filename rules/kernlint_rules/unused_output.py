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

- For logits, `kernlint.apply(rewrite=["loss"])`, which computes them only if the program reads them.
- Compile a function that returns only the loss: `torch.compile(lambda **batch: model(**batch).loss)`.
  Where a trainer compiles the model for you, give it a module whose `forward` returns only the loss.
- If the tensor is needed for metrics, return it with `.detach()`, or compute the metrics inside.

## Not reported

An output that the scalar does not depend on, such as hidden states beside a router's loss, and graphs with no
backward pass in the input.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from kernlint.analysis.dataflow import reachable
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.patterns.flow import Flow, Value
from kernlint.analysis.patterns.logits import stored_logits
from kernlint.analysis.patterns.regions import Region, cost_of
from kernlint.analysis.rewritten import LinearLoss, rewritten_work
from kernlint.model.dtypes import is_float
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor
from kernlint.remedy import knobs
from kernlint.rule import Finding, Option, Options, ProgramAnalysis, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, plural

_PREPARES_GRADIENTS = ("aten.zeros", "aten.clone", "aten.copy_")
_REMEDIES = (
    Remedy("source", "compile a function, or a module around the model, that returns only the loss"),
    Remedy("source", "if the output is needed only for metrics, return it with .detach()"),
)


class SpareOutput(NamedTuple):
    result: Value  # of the forward graph
    gradient: Value  # an input of the backward graph
    is_logits: bool
    is_copy: bool  # made only to be returned, as Accelerate's fp32 logits are

    def at(self) -> Occurrence:
        return self.result.writers[-1].at(self.result)

    def is_among(self, zeros: Sequence[Tensor]) -> bool:
        """With symbolic sizes, the step that was watched may have had others."""
        buffer = self.gradient.buffer
        if buffer.symbolic_shape:
            return any(
                (z.dtype, len(z.shape or ())) == (buffer.dtype, len(buffer.shape or ())) for z in zeros
            )
        return any((z.dtype, z.shape) == (buffer.dtype, buffer.shape) for z in zeros)

    @property
    def region(self) -> Region:
        """Autograd fills the gradient with zeros, and a kernel adds it."""
        backward, size = self.gradient.flow, self.gradient.size
        readers = list(dict.fromkeys(self.gradient.readers))
        time = backward.cost.pass_over(size) + sum(work.time_for(size) for work in readers)
        # Once the program cannot hold the result, the kernel that reads it last may write over it.
        reused = [each for each in self.result.saved_as if each.readers and each.last_use in readers]
        copies = [self.result] if self.is_copy else []
        time += sum(copy.writers[-1].time_for(copy.size) for copy in copies)
        return Region([self.result.writers[-1], *readers], [self.gradient, *reused, *copies], time)


@rule(
    "unused-output",
    scope="program",
    options={"min-mib": Option(16, "Leave out outputs smaller than this many MiB.")},
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for analysis in program.analyses:
        if analysis.backward:
            spare = _spare_outputs(analysis.flow, analysis.backward.flow)
            large = [each for each in spare if each.gradient.size >= options["min-mib"] * 2**20]
            zeros = _zero_gradients(program, analysis.backward) if large else None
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
            offers=(_rewrite(result), *_REMEDIES),
            data={"outputs": [each.result.buffer.name for each in group], "bytes": total},
        )


def _rewrite(output: Value) -> Remedy | None:
    flow = output.flow
    is_logits = any(output in logits.values for logits in stored_logits(flow, mib=0))
    return (
        knobs.rewrite("loss", "compute the logits only if they are read", flow.graph) if is_logits else None
    )


def _spare_outputs(forward: Flow, backward: Flow) -> Iterator[SpareOutput]:
    """Autograd passes a gradient for each floating-point result, in the order of the results."""
    gradients = backward.graph.tangents
    losses = [forward[t] for t in forward.results if t.elements == 1 and is_float(t.dtype)]
    if not any(tensor.elements == 1 for tensor in gradients):
        return
    behind = reachable(losses, lambda v: [v.origin, *(each for work in v.writers for each in work.inputs)])
    large = [tensor for tensor in gradients if tensor.elements != 1]
    is_cross_entropy = any(work.comes_from("nll_loss") for value in behind for work in value.writers)
    # In place of the logits, a rewritten loss returns what they would be computed from.
    losses_of = (rewritten_work(call) for _, call in forward.calls)
    handed_over = {work.rows * work.width for work in losses_of if isinstance(work, LinearLoss)}
    large = [tensor for tensor in large if tensor.elements not in handed_over]
    found = []
    for tensor in forward.results:
        result = forward[tensor]
        gradient = next((t for t in large if (t.shape, t.dtype) == (tensor.shape, tensor.dtype)), None)
        if gradient and result.writers:
            large.remove(gradient)
            copied = result.store.sources if result.store and result.store.copied else ()
            leads_to_loss = result in behind or any(forward[source] in behind for source in copied)
            is_twin = any(value in behind for value in result.writers[-1].outputs)
            if leads_to_loss or is_twin:
                is_copy = not (result.consumers or result.saved_as)
                found.append(SpareOutput(result, backward[gradient], is_cross_entropy, is_copy))
            elif result.size >= max((each.result.size for each in found), default=0) and not is_cross_entropy:
                return  # the graph has more to give than a loss: its scalar is a side term, as of a router
    yield from found


def _zero_gradients(program: ProgramAnalysis, backward: GraphAnalysis) -> list[Tensor] | None:
    """What autograd filled with zeros just before it called this graph. None unless a capture saw it."""
    step = program.whole_step
    work = step.work if step and step.observed.sees_ops else ()
    calls = [at for at, one in enumerate(work) if one.analysis is backward]
    if not calls:
        return None
    before = (one.call for one in reversed(work[: calls[0]]))
    preparing = takewhile(lambda call: call is not None and call.target in _PREPARES_GRADIENTS, before)
    return [call.writes[0] for call in preparing if call and call.target == "aten.zeros" and call.writes]
