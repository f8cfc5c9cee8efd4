"""Where a graph draws random numbers, and whether a backward graph gets the ones that its forward had."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.lanes import lane
from kernlint.analysis.launches import KernelRun, runs
from kernlint.model.expr import evaluate
from kernlint.model.graph import Call, Graph
from kernlint.model.kernel import Kernel, Op

_RANDOM_CALL = re.compile(
    r"\._?(rand|bernoulli|normal|uniform|exponential|poisson|multinomial|rrelu_with|geometric|cauchy"
    r"|log_normal|binomial|standard_gamma$|sample_dirichlet|inductor_seed|(native_|fused_)?dropout$)"
)
_TAKES_DROPOUT = re.compile(r"attention|_rnn$")
# Inductor draws the seeds of both passes in the forward graph, with `randint`.
_ONLY_IN_FORWARD = re.compile(r"randint|inductor_seed|attention|dropout")
_FOUR_AT_ONCE = ("rand4x", "randn4x")


class Draw(NamedTuple):
    run: KernelRun
    op: Op


def draws_random_numbers(graph: Graph) -> bool:
    return any(map(_is_random, graph.calls)) or any(map(_draws, graph.kernels))


def _draws(kernel: Kernel) -> list[Op]:
    return [op for op in kernel.ops if op.opcode.startswith("rand")]


def _is_random(call: Call) -> bool:
    if _TAKES_DROPOUT.search(call.target) and "backward" not in call.target:
        # The rate is their one positional float. A scale is a keyword.
        return any(type(rate) is float and rate > 0 for rate in (*call.args, call.kwargs.get("dropout_p")))
    return bool(_RANDOM_CALL.search(call.target))


def drawn_again(backward: GraphAnalysis) -> Iterator[Call]:
    """Random calls of the forward graph that the backward repeats, with no generator state restored."""
    forward = backward.forward
    for call in _apart_from_gradients(backward) if backward.graph.phase == "backward" else ():
        if call.rng_state is None and _is_random(call):
            earlier = map(_signature, forward.graph.calls) if forward else ()
            if _signature(call) in earlier or (forward is None and _ONLY_IN_FORWARD.search(call.target)):
                yield call


def _apart_from_gradients(backward: GraphAnalysis) -> Iterator[Call]:
    """The calls that can be recomputation. One that takes a gradient is the backward pass's own."""
    graph, flow = backward.graph, backward.dataflow
    gradients = {tensor.buffer for tensor in graph.tangents}
    for index, action in enumerate(graph.actions):
        if any({t.buffer, flow.updated_from(t.buffer)} & gradients for t in flow.reads(index)):
            gradients.update(tensor.buffer for tensor in flow.writes(index))
        elif isinstance(action, Call):
            yield action


def _signature(call: Call) -> object:
    return call.target, [getattr(arg, "shape", arg) for arg in call.args]


def repeating(analysis: GraphAnalysis) -> Iterator[Draw]:
    """`rand4x` counts on from its block's least offset, so a block that spans more shares numbers."""
    for run in runs(analysis, lambda kernel: any(op.opcode in _FOUR_AT_ONCE for op in _draws(kernel))):
        block = run.largest_blocks.get("x", 1)
        if (run.length("x") or 0) <= block:
            continue
        steps = {evaluate(variable.divisor, run.values) or 0 for variable in run.kernel.variables.values()}
        lanes = [lane(run, {"x": at}) for at in {0, block - 1, *steps} if at < block]
        for op in _draws(run.kernel):
            if op.opcode in _FOUR_AT_ONCE and op.inputs[1:]:
                offsets = [offset for values in lanes if (offset := values[op.inputs[1]]) is not None]
                if offsets and max(offsets) - min(offsets) >= block:
                    yield Draw(run, op)


def recomputed_otherwise(backward: GraphAnalysis) -> Iterator[tuple[Draw, Draw]]:
    """A seed that goes to one generator in the forward graph, and to another in the backward."""
    later = list(_by_seed(backward)) if backward.forward else []
    earlier = dict(_by_seed(backward.forward)) if later and backward.forward else {}
    for seed, draw in later:
        if seed in earlier and earlier[seed].op.opcode != draw.op.opcode:
            yield earlier[seed], draw


def _by_seed(analysis: GraphAnalysis) -> Iterator[tuple[object, Draw]]:
    """A seed is named alike in both graphs: by its generator state or forward buffer, and its place there."""
    states = {
        t.buffer: call.rng_state for call in analysis.graph.calls if call.rng_state for t in call.writes
    }
    for kernel in analysis.graph.kernels:
        for op in _draws(kernel):
            load = next((load for load in kernel.loads if load.op in op.inputs[:1]), None)
            for launch in analysis.launches_of(kernel).values() if load else ():
                seeds = launch.tensor(load) if load else None
                if load is None or seeds is None:
                    continue
                saved = analysis.saved.get(seeds.buffer)
                source = states.get(seeds.buffer) or (saved.buffer if saved else seeds.buffer)
                if saved or seeds.buffer in states or not analysis.forward:
                    run = KernelRun(analysis, kernel, launch)
                    yield (source, evaluate(load.index, run.values)), Draw(run, op)
