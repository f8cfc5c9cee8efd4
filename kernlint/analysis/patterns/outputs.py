"""Large results that a graph returns beside the loss that it computes from them."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from kernlint.analysis.dataflow import reachable
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.patterns.flow import Flow, Value
from kernlint.analysis.patterns.regions import Region
from kernlint.analysis.program import ProgramAnalysis
from kernlint.model.dtypes import is_float
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor

_PREPARES_GRADIENTS = ("aten.zeros", "aten.clone", "aten.copy_")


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


def spare_outputs(forward: Flow, backward: Flow) -> Iterator[SpareOutput]:
    """Autograd passes a gradient for each floating-point result, in the order of the results."""
    gradients = backward.graph.tangents
    losses = [forward[t] for t in forward.results if t.elements == 1 and is_float(t.dtype)]
    if not any(tensor.elements == 1 for tensor in gradients):
        return
    behind = reachable(losses, lambda v: [v.origin, *(each for work in v.writers for each in work.inputs)])
    large = [tensor for tensor in gradients if tensor.elements != 1]
    is_cross_entropy = any(work.comes_from("nll_loss") for value in behind for work in value.writers)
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


def zero_gradients(program: ProgramAnalysis, backward: GraphAnalysis) -> list[Tensor] | None:
    """What autograd filled with zeros just before it called this graph. None unless a capture saw it."""
    step = program.whole_step
    work = step.work if step and step.observed.sees_ops else ()
    calls = [at for at, one in enumerate(work) if one.analysis is backward]
    if not calls:
        return None
    before = (one.call for one in reversed(work[: calls[0]]))
    preparing = takewhile(lambda call: call is not None and call.target in _PREPARES_GRADIENTS, before)
    return [call.writes[0] for call in preparing if call and call.target == "aten.zeros" and call.writes]
