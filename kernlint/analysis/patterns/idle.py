"""Values that are computed before the peak of memory, and first read well after it."""

from kernlint.analysis.memory.lifetimes import Timeline, live_bytes
from kernlint.analysis.patterns.flow import Flow, Value

_LEAST_WAIT = 8  # launches and calls between a value's writer and its first reader
_LEAST_SHARE = 0.01  # of the peak


def idle_values(flow: Flow, memory: Timeline) -> list[Value]:
    order = {work: position for position, work in enumerate(flow.work.values())}
    return [
        value
        for value in flow.large(_LEAST_SHARE * memory.at_least / 2**20)
        if _could_wait(value) and order[value.consumers[0]] - order[value.writers[0]] > _LEAST_WAIT
    ]


def _could_wait(value: Value) -> bool:
    """Whether its writer could run later. A collective or a custom op may have to run where it stands."""
    if not value.is_temporary or value.updated_from or len(value.writers) != 1 or not value.consumers:
        return False
    writer = value.writers[0]
    is_alone = all(other is value or other.size * 8 <= value.size for other in writer.outputs)
    return is_alone and (writer.is_generated or writer.matmul is not None)


def deferred(values: list[Value], memory: Timeline) -> tuple[list[Value], int]:
    """Those that the peak holds, unless keeping their inputs for longer would cost as much.

    With them comes the drop in the graph's own peak, if each were computed just before it is read.
    """
    lives = {life.buffer: life for life in memory.lifetimes}
    live, moved = memory.live, list[Value]()
    waiting = sorted((value for value in values if value.id in lives), key=lambda value: -value.size)
    while True:
        peak = live.index(max(live))

        def gains(value: Value, peak: int = peak) -> bool:
            inputs = {each.id for each in value.writers[0].inputs} & lives.keys()
            kept = sum(lives[each].bytes for each in inputs if lives[each].stop <= peak)
            return lives[value.id].start <= peak < value.consumers[0].index - 1 and kept < value.size

        value = next(filter(gains, waiting), None)
        if value is None:
            return moved, memory.at_least - max(live)
        waiting.remove(value)
        moved.append(value)
        needed = value.consumers[0].index - 1
        lives[value.id] = lives[value.id]._replace(start=needed)
        for source in (lives[each.id] for each in value.writers[0].inputs if each.id in lives):
            lives[source.buffer] = source._replace(stop=max(source.stop, needed + 1))
        live = live_bytes(lives.values(), len(memory.live))
