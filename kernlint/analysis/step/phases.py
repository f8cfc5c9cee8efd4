"""Names the phases of a run. What only some steps do is told from the rest by the lines that lead to it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from kernlint.analysis.arithmetic import AttentionShape, MatmulShape, call_shape, template_shape
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.work import StepWork
from kernlint.model.observed import Entered, ObservedStep
from kernlint.model.run import UserLine

START_UP, AFTERWARDS, EVALUATION = "start-up", "wind-down", "evaluation"
PREFILL, DECODING = "prefill", "decoding"
_WORTH_A_NAME = 0.02  # of the time of a step that has it

_Origin = tuple[tuple[UserLine, ...], bool]


@dataclass(eq=False)
class Round:
    """One watched step, which stands for all that are like it."""

    observed: ObservedStep
    frequency: float  # the share of all steps
    is_counted: bool  # if not, it came before or after the steady steps, and only its memory counts
    work: Mapping[int, StepWork]  # in order, by the index of its event
    phases: dict[StepWork, str] = field(default_factory=dict)

    def runs(self, name: str) -> int:
        """How often it runs this phase: with gradient accumulation, once for each backward pass."""
        if name == DECODING:
            passes = (list(each) for _, each in groupby(self.work.values(), _origin))
            return sum(any(self.phases[w] == name and w.flops for w in each) for each in passes) or 1
        if name not in ("forward", "backward"):
            return 1
        starts, is_new = 0, False
        for index, event in enumerate(self.observed.events):
            if isinstance(event, Entered):
                is_new = True
            elif is_new and (work := self.work.get(index)) and self.phases[work] == "backward":
                starts, is_new = starts + 1, False
        return starts or 1


def name_phases(rounds: Sequence[Round]) -> None:
    counted = [each for each in rounds if each.is_counted]
    trains = any(work.phase == "backward" for each in rounds for work in each.work.values())
    origins = {each: {work: _origin(work) for work in each.work.values()} for each in rounds}
    seen_in: dict[_Origin, list[Round]] = defaultdict(list)
    for each in counted:
        for origin in dict.fromkeys(origins[each].values()):
            seen_in[origin].append(each)
    names = _periodic(seen_in, origins, len(counted), trains)
    for each in rounds:
        is_early = each.observed.ended and not each.is_counted
        for work, origin in origins[each].items():
            usual = START_UP if is_early else work.phase if origin in seen_in else AFTERWARDS
            each.phases[work] = names.get(origin, usual)
        if trains and not each.is_counted:
            _name_evaluations(each, [work for work, origin in origins[each].items() if origin not in seen_in])
    if not trains:
        _name_generation(rounds)


def _origin(work: StepWork) -> _Origin:
    return work.place.callers, work.place.no_grad


def _periodic(
    seen_in: Mapping[_Origin, list[Round]],
    origins: Mapping[Round, Mapping[StepWork, _Origin]],
    rounds: int,
    trains: bool,
) -> dict[_Origin, str]:
    """All that comes and goes together is one phase."""
    together: dict[tuple[Round, ...], set[_Origin]] = defaultdict(set)
    usual: set[tuple[UserLine, ...]] = set()
    for origin, where in seen_in.items():
        if len(where) < rounds:
            together[tuple(where)].add(origin)
        else:
            usual.update(origin[0][:depth] for depth in range(len(origin[0]) + 1))
    names: dict[_Origin, str] = {}
    for (first, *_), members in together.items():
        work = [one for one, origin in origins[first].items() if origin in members]
        if _rank(work) <= _WORTH_A_NAME * _rank(first.work.values()):
            continue
        callers = max(work, key=lambda one: _rank([one])).place.callers
        own = (line for depth, line in enumerate(callers, 1) if callers[:depth] not in usual)
        line = next(own, callers[-1] if callers else None)
        evaluates = trains and any(map(_runs_a_model, work)) and all(one.phase == "forward" for one in work)
        name = EVALUATION if evaluates else f"periodic work at {line.brief}" if line else "periodic work"
        names |= dict.fromkeys(members, name)
    return names


def _rank(work: Iterable[StepWork]) -> float:
    return sum(time.us for one in work for time in one.times)


def _runs_a_model(work: StepWork) -> bool:
    return bool(work.flops) and (work.analysis is not None or work.place.module is not None)


def _name_evaluations(within: Round, unusual: Iterable[StepWork]) -> None:
    """One before training, or after it. Weights are also made without gradients, but by no model's call."""
    for no_grad, stretch in groupby(unusual, lambda work: work.place.no_grad and work.phase == "forward"):
        has_begun = False
        for work in stretch if no_grad else ():
            if has_begun := has_begun or _runs_a_model(work):
                within.phases[work] = EVALUATION


def _name_generation(rounds: Sequence[Round]) -> None:
    """Decoding attends with one query, and in a program that decodes, prefill is what has more."""
    of_graph = cache(_queries_of_graph)
    found: dict[Round, dict[StepWork, str]] = {}
    for each in rounds:
        found[each] = {}
        for _, group in groupby(each.work.values(), _origin):
            stretch = list(group)
            queries = [
                of_graph(w.sized) if w.sized else _queries([w.call and call_shape(w.call)]) for w in stretch
            ]
            current = next(filter(None, queries), None)
            for work, count in zip(stretch, queries, strict=True):
                if current := count or current:
                    found[each][work] = DECODING if current == 1 else PREFILL
    if not any(DECODING in names.values() for each, names in found.items() if each.is_counted):
        return
    for each, names in found.items():
        name = next(iter(names.values()), None) if each.is_counted else None
        for work in each.work.values():
            name = names.get(work, name)
            if name == PREFILL or (name and each.phases[work] not in (START_UP, AFTERWARDS)):
                each.phases[work] = name
            elif each.observed.ended and not each.is_counted:
                each.phases[work] = START_UP


def _queries_of_graph(analysis: GraphAnalysis) -> int | None:
    graph = analysis.graph
    kernels = ((graph.kernel(launch.kernel), launch) for launch in graph.launches)
    templates = (template_shape(kernel, launch) for kernel, launch in kernels if kernel)
    return _queries([*map(call_shape, graph.calls), *templates])


def _queries(shapes: Iterable[object]) -> int | None:
    """Of fused attention, or of the batched matmuls that attention is written with."""
    counts = Counter(
        shape.queries if isinstance(shape, AttentionShape) else shape.m
        for shape in shapes
        if isinstance(shape, AttentionShape)
        or (isinstance(shape, MatmulShape) and min(shape.batch, shape.k) > 1)
    )
    return counts.most_common(1)[0][0] if counts else None
