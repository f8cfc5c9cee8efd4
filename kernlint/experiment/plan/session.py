"""Carries the searches out: one for each card and world size, and one under the cure of each."""

from __future__ import annotations

import itertools
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kernlint.capturing.programs import capture_without_gpu, is_target
from kernlint.capturing.result import CaptureFailed
from kernlint.engine.pipeline import analyze
from kernlint.errors import KernlintError
from kernlint.experiment.plan import search
from kernlint.experiment.plan.axis import Axis, AxisValue
from kernlint.experiment.plan.point import Point, point_of
from kernlint.model.device import Card
from kernlint.probe.changes.change import Change
from kernlint.runtime.sandbox.policy import Policy

_MOST_ROUNDS = 8


class PlanRequest(NamedTuple):
    command: Sequence[str]
    axis: Axis
    cards: Sequence[Card]
    world_sizes: Sequence[int | None]
    python: str | None
    steps: int | None
    step: str | None
    policy: Policy
    workers: int


@dataclass
class Series:
    """The captures for one card and world size, under one change."""

    card: Card
    world_size: int | None
    change: Change = Change()
    points: dict[AxisValue, Point] = field(default_factory=dict)
    failures: dict[AxisValue, str] = field(default_factory=dict)
    cure: Series | None = None

    @property
    def loads(self) -> search.Loads:
        full = self.card.memory_bytes or 1
        return dict.fromkeys(self.failures) | {v: p.footprint.total / full for v, p in self.points.items()}


def make_plans(request: PlanRequest, tell: Callable[[str], None]) -> list[Series]:
    if unsized := [card.name for card in request.cards if not card.memory_bytes]:
        raise KernlintError(f"the memory of {unsized[0]} is unknown: give it memory-gib in the configuration")
    plans = [Series(card, ranks) for card in request.cards for ranks in request.world_sizes]
    with tempfile.TemporaryDirectory(prefix="kernlint-") as folder:
        session = _Session(request, Path(folder), tell)
        with ThreadPoolExecutor(2 * len(plans)) as searches:
            try:
                for cure in list(searches.map(lambda plan: session.search(plan, searches), plans)):
                    if cure:
                        cure.result()
            finally:
                session.close()
    return plans


class _Session:
    def __init__(self, request: PlanRequest, folder: Path, tell: Callable[[str], None]) -> None:
        self._request, self._folder, self._tell = request, folder, tell
        self._captures, self._numbers = ThreadPoolExecutor(request.workers), itertools.count()
        self._is_closed, self._analyzing = False, threading.Lock()

    def close(self) -> None:
        self._is_closed = True
        self._captures.shutdown(cancel_futures=True)

    def search(
        self, series: Series, searches: ThreadPoolExecutor | None, first: Sequence[AxisValue] = ()
    ) -> Future[Any] | None:
        """A cure's search starts in `searches` as soon as one is offered, and so takes no round more."""
        axis, curing = self._request.axis, None
        for _ in range(_MOST_ROUNDS):
            if not (values := search.next_values(axis, series.loads) if series.loads or not first else first):
                break
            for done in [self._captures.submit(self._capture, series, value) for value in values]:
                done.result()
            if searches and series.points and not curing:
                guess = search.predicted(axis, series.loads)
                cures = (series.points[value].cure for value in sorted(series.points, reverse=True))
                if guess != axis.values[-1] and (change := next(filter(None, cures), None)):
                    series.cure = Series(series.card, series.world_size, change)
                    curing = searches.submit(self.search, series.cure, None, search.around(axis, guess))
        return curing

    def _capture(self, series: Series, value: AxisValue) -> None:
        request, folder = self._request, self._folder / str(next(self._numbers))
        words = request.axis.filled(request.command, value)
        held = {"preview": series.change.to_document(), "niceness": 0, "seed": 0}
        try:
            captured = capture_without_gpu(
                words[0] if len(words) == 1 and is_target(words[0]) else words,
                series.card,
                folder,
                request.python,
                steps=request.steps,
                step=request.step,
                world_size=series.world_size,
                plugins={"verify": held} if series.change else None,
                policy=request.policy,
                on_poll=self._heed,
            )
            with self._analyzing:
                report = analyze(
                    folder,
                    gpu=series.card.name,
                    described_cards=[series.card],
                    compile="spilling",
                    python=request.python,
                )
                series.points[value] = point_of(report, captured)
        except CaptureFailed as error:
            series.failures[value] = str(error)
        outcome = "failed" if value in series.failures else "captured"
        ranks = f"{series.world_size} x " if series.world_size else ""
        under = f" with {series.change}" if series.change else ""
        self._tell(f"{ranks}{series.card.name}: {request.axis.name}={value.word}{under} {outcome}")

    def _heed(self) -> None:
        if self._is_closed:
            raise CancelledError
