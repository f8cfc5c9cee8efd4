"""What a plan says. document.py builds these records. As in a report, described fields are in the JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated

from kernlint.report.records import Digits, Record

SCHEMA_VERSION = 1


class Plans(Record):
    """Plans.

    The top level of `plan --format json`. Times and what comes on top of a peak are estimated.
    """

    schema_version: Annotated[int, "The version of this format"]
    kernlint_version: Annotated[str, "The release that wrote it"]
    command: Annotated[str, "As you gave it, with secrets masked"]
    name: Annotated[str, "What was varied"]
    plans: Annotated[Sequence[Plan], "One for each card and world size"]


class Plan(Record):
    """A plan."""

    gpu: Annotated[str, "As `--gpu` takes it"]
    world_size: Annotated[int, "As you gave it, or else the ranks that the program used"]
    card_bytes: Annotated[int, "The card's memory"]
    largest: Annotated[int | float | str | None, "The largest value that fits; `null` if none does"]
    limited_by: Annotated[str | None, "`memory`, `range` or `failure`; `null` if the search did not settle"]
    points: Annotated[Sequence[PlanPoint], "The smallest value first. The largest that fits is among them"]
    memory: Annotated[PlanMemory | None, "At the largest value, or else at the smallest that was captured"]
    cure: Annotated[PlanCure | None, "`null` if no finding offers a rewrite against the peak"]
    remedies: Annotated[Sequence[str], "Other ways to make room, if nothing fits or much memory is wasted"]
    errors: Annotated[Sequence[str], "Findings of that severity at the largest value"]
    assumptions: Annotated[Sequence[str], "What the figures rest on"]
    capture_command: str | None  # that gives the full report for `memory`'s value

    @property
    def title(self) -> str:
        return self.gpu if self.world_size == 1 else f"{self.world_size} x {self.gpu}"

    @property
    def best(self) -> PlanPoint | None:
        return next((point for point in self.points if point.value == self.largest), None)


class PlanPoint(Record):
    """A point of a plan."""

    value: Annotated[int | float | str, "What the command gets"]
    fits: Annotated[bool | None, "`null` where the program failed"]
    captured: Annotated[bool, "If not, its figures are interpolated, or unknown where the program failed"]
    peak_bytes: Annotated[int | None, "Of one rank's tensors, as `max_memory_allocated` gives it"] = None
    needed_bytes: Annotated[int | None, "That, with all else that takes the card's memory"] = None
    peak_is_lower_bound: Annotated[bool, "The plan's assumptions then say why"] = False
    step_us: Annotated[float | None, "With waits for the host and for other ranks", Digits(1)] = None
    communication_us: Annotated[float | None, "The part of that in exposed collectives", Digits(1)] = None
    per_second: Annotated[float | None, "The value over the step's time", Digits(3)] = None
    mfu: Annotated[float | None, "The share of the card's peak FLOP/s", Digits(4)] = None
    failure: Annotated[str | None, "Why the program failed"] = None


class PlanMemory(Record):
    """What fills the card."""

    value: Annotated[int | float | str, "At which it was captured"]
    phase: Annotated[str, "In which the peak lies"]
    at_peak: Annotated[Mapping[str, int], "The tensors by category, the largest first"]
    overhead: Annotated[Mapping[str, int], "What comes on top of them"]
    holders: Annotated[Mapping[str, int], "The largest tensors"]


class PlanCure(Record):
    """The cure of a plan."""

    rewrite: Annotated[Sequence[str], "As `kernlint.apply` takes it"]
    largest: Annotated[int | float | str | None, "The largest value that fits under it"]
    points: Annotated[Sequence[PlanPoint], "Under it"]
