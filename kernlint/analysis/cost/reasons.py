"""Says what limits a launch, and which of its lines cause that."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from kernlint.analysis.cost.access import LINE_BYTES, points
from kernlint.analysis.cost.demand import Demand, evaluations
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.moves import Moves, stream_moves
from kernlint.analysis.cost.prediction import Limit
from kernlint.analysis.cost.tiling import Tiling
from kernlint.analysis.cost.work import KernelWork, Stream
from kernlint.model.config import ConfigResources
from kernlint.model.device import WARP_SIZE
from kernlint.model.dtypes import is_float
from kernlint.model.kernel import Op
from kernlint.text import format_bytes, plural

LIMIT_WORDS = {
    "access": "its access pattern",
    "arithmetic": "its arithmetic",
    "atomics": "its atomic updates",
    "parallelism": "too little work in flight",
    "spills": "its register spills",
    "launch": "the starting of its blocks",
}
_LINES_SHOWN = 3
_NEARLY, _SOME = 0.8, 0.1  # of the largest part
_EXCESS = 1.5
_PLAIN = ("add", "sub", "mul", "where", "cast", "fma", "sum", "maximum", "minimum")
_WORDS = {"rand": "random numbers", "randn": "random numbers", "div": "division", "max2": "maxima"}


def limiting(
    parts: Mapping[Limit, float], demand: Demand, resources: ConfigResources | None, machine: Machine
) -> Limit:
    """The largest part, unless one nearly as large says more."""
    ranked = sorted(parts, key=lambda limit: -parts[limit])
    near = [limit for limit in ranked if parts[limit] >= _NEARLY * parts[ranked[0]]]
    # The words that a text shows to spill are the fewest that may, and they also keep other blocks out.
    if resources and resources.spills and parts["spills"] >= _SOME * parts[ranked[0]]:
        return "spills"
    if "bandwidth" in near:
        return "bandwidth"
    if ranked[0] != "parallelism":
        return ranked[0]
    is_full = 2 * demand.resident * demand.warps * WARP_SIZE > machine.card.threads_per_sm
    return near[1] if is_full and near[1:] else "parallelism"


def explain(
    limit: Limit, work: KernelWork | None, demand: Demand, resources: ConfigResources | None, machine: Machine
) -> tuple[str, tuple[int, ...]]:
    if limit == "bandwidth":
        return f"it moves {format_bytes(demand.needed_bytes)}", ()
    if limit == "launch":
        small = demand.blocks > 8 * machine.sms
        return f"it starts {demand.blocks:,} short blocks" if small else "it is little more than a launch", ()
    if work is None or resources is None:
        return "its arithmetic takes longer than its bytes" if limit == "arithmetic" else "it is short", ()
    if limit == "spills":
        loops = tuple(loop.line for loop in work.kernel.loops)[:_LINES_SHOWN]
        return f"each thread spills {plural(demand.spill_words, 'word')} to local memory", loops
    tiling = Tiling(work, resources, machine)
    if limit == "arithmetic":
        return _arithmetic(work, demand, tiling)
    streams = list(stream_moves(work, tiling, machine))
    if limit == "atomics":
        streams.sort(key=lambda found: -found[1].atomics)
        access, pattern = streams[0][0].access, streams[0][0].pattern
        lines = tuple(stream.access.line for stream, moves in streams if moves.atomics)[:_LINES_SHOWN]
        table = f", into {pattern.elements:,.0f} elements" if pattern.elements < 1 << 62 else ""
        return f"it makes {demand.moves.atomics:,.0f} atomic updates of {access.dtype}{table}", lines
    weights = {stream: own.lookups + own.lines + own.partial + own.pieces for stream, own in streams}
    streams.sort(key=lambda found: -weights[found[0]])
    worst, moves = streams[0]
    heavy = (stream for stream, _ in streams if 4 * weights[stream] >= weights[worst])
    lines = tuple(dict.fromkeys(stream.access.line for stream in heavy))[:_LINES_SHOWN]
    return _waits(demand, machine) if limit == "parallelism" else _access(worst, moves, work, demand), lines


def _waits(demand: Demand, machine: Machine) -> str:
    trips = round(demand.round_trips + demand.cache_trips)
    waits = f"each waits for its loads {'once' if trips == 1 else f'{trips:,} times in a row'}"
    if demand.blocks < 2 * machine.sms:
        return f"it has only {plural(demand.blocks, 'block')} for {machine.sms} SMs, and {waits}"
    waves = plural(math.ceil(demand.blocks / machine.sms / demand.resident), "wave")
    size = format_bytes(demand.needed_bytes / demand.blocks)
    return f"its blocks of {size} run {demand.resident} to an SM in {waves}, and {waits}"


def _access(stream: Stream, moves: Moves, work: KernelWork, demand: Demand) -> str:
    if demand.moves.memory_bytes > _EXCESS * demand.needed_bytes:
        moved, needed = format_bytes(demand.moves.memory_bytes), format_bytes(demand.needed_bytes)
        return f"memory moves {moved} for the {needed} that it needs"
    pattern = stream.pattern
    way = "gathered" if pattern.picks else "strided" if pattern.inner is None else "tiled"
    addresses = points(pattern.all_components, work.lengths)
    used = min(len(stream.starts) * addresses, pattern.elements) * pattern.width
    times = moves.lookups * LINE_BYTES / used
    what = f"{stream.access.kind} of {stream.access.pointer}"
    if times < _EXCESS:
        return f"its {way} {what} moves memory in short pieces"
    repeats = math.prod(work.lengths.values()) / addresses
    if way == "tiled" and math.sqrt(times) <= repeats <= times:  # a broadcast explains most of it
        return f"its {what} goes over the same {format_bytes(used)} {repeats:,.0f} times"
    return f"its {way} {what} touches {times:,.0f} times the cache lines that it needs"


def _arithmetic(work: KernelWork, demand: Demand, tiling: Tiling) -> tuple[str, tuple[int, ...]]:
    by_line: Counter[int] = Counter()
    by_word: Counter[str] = Counter()
    for group, mixes in work.groups.items():
        count = evaluations(group, tiling)
        for number, mix in mixes.items():
            op, instructions = work.kernel.ops[number], round(count * sum(mix))
            by_line[op.line] += instructions
            by_word[_word(op)] += instructions
    elements = tiling.size(tuple(work.lengths)) * max(tiling.passes.values()) / (demand.warps * WARP_SIZE)
    most = [word for word, count in by_word.most_common(2) if 5 * count >= by_word.total()]
    reason = f"it runs about {sum(demand.instructions) / elements:.0f} instructions an element"
    lines = tuple(line for line, _ in by_line.most_common(_LINES_SHOWN))
    return reason + (f", most of them for {' and '.join(most)}" if most else ""), lines


def _word(op: Op) -> str:
    if op.dtype == "float64":
        return "float64"
    if not is_float(op.dtype):
        return "indices and masks"
    if op.opcode.startswith(("online_softmax", "welford")):
        return "an online softmax" if "softmax" in op.opcode else "a running variance"
    return "plain arithmetic" if op.opcode in _PLAIN else _WORDS.get(op.opcode, op.opcode)
