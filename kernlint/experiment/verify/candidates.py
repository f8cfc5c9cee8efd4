"""The variants to try, before anything is known about them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernlint.cache import digest
from kernlint.engine.result import Report
from kernlint.experiment.verify.request import Request
from kernlint.inductor.releases import stated_release
from kernlint.inductor.settings import CUDA_GRAPHS, affects
from kernlint.model.change import Change
from kernlint.model.verification import Aim, Kind, StoredChange
from kernlint.probe.redaction import redact_command, shown_command
from kernlint.remedy import plan
from kernlint.remedy.fixes import for_release, from_document, to_document
from kernlint.remedy.levers import proposals


@dataclass(frozen=True, slots=True)
class Candidate:
    kind: Kind
    fix: Change
    command: tuple[str, ...] | None = None  # in place of the baseline's
    cures: frozenset[str] = frozenset()  # the fingerprints of the findings that it is meant for
    conditions: tuple[str, ...] = ()  # what a user must know before taking it
    builds_on: Candidate | None = None
    id: str = "baseline"
    promise: float = 0  # the share of the step that it is guessed to gain
    place: int = 0  # among the proposals, by its promise

    @property
    def key(self) -> str:
        """Names its folder. It depends on what runs alone, so a resumed verification finds it again."""
        if self.kind == "baseline":
            return "baseline"
        what: list[object] = [self.fix.options, self.fix.max_reads, self.fix.launch_configs, self.command]
        if self.fix.aten or self.fix.store:
            what += [sorted(self.fix.aten), sorted(self.fix.store)]
        return digest(json.dumps(what, sort_keys=True))[:10]

    @property
    def title(self) -> str:
        if self.kind == "baseline":
            return "as it is"
        return shown_command(self.command) if self.command else str(self.fix)

    @property
    def stored(self) -> StoredChange:
        document = to_document(self.fix) if self.fix.needs_apply else None
        return StoredChange(self.fix.options, document, self.command and redact_command(self.command))

    @property
    def acts_outside_the_code(self) -> bool:
        """Whether it may run differently although it generates the same text."""
        return self.command is not None or self._sets("cuda", "launch")

    @property
    def replays_graphs(self) -> bool:
        return bool(self.fix.options.get(CUDA_GRAPHS))

    @property
    def tunes(self) -> bool:
        """Whether it has Inductor time many kernels, which takes several times as long as compiling."""
        return self._sets("autotune", "tuning")

    @property
    def can_be_previewed(self) -> bool:
        """With no GPU, what Inductor decides by timing is only assumed."""
        return not (self.tunes or self._sets("benchmark", "shape_pad"))

    def _sets(self, *words: str) -> bool:
        inherited = self.builds_on.fix.options if self.builds_on else {}
        return any(word in name for name in self.fix.options if name not in inherited for word in words)

    def on_top_of(self, leader: Candidate) -> Candidate | None:
        """None if they contradict each other, or this adds nothing."""
        merged = plan.combine(leader.fix, self.fix)
        if merged is None or merged in (leader.fix, self.fix):
            return None
        conditions = tuple(dict.fromkeys((*leader.conditions, *self.conditions)))
        return Candidate("combination", merged, None, leader.cures | self.cures, conditions, leader)


BASELINE = Candidate("baseline", Change())


def asked_for(request: Request, torch_version: str | None) -> list[Candidate]:
    release, changes = stated_release(torch_version or ""), map(_as_change, request.settings)
    settings = [
        Candidate("setting", for_release(each, release) if release else each, conditions=_conditions(each))
        for each in changes
    ]
    return [*settings, *(Candidate("against", Change(), command) for command in request.against)]


def _conditions(change: Change) -> tuple[str, ...]:
    return tuple(
        f"{name}={value!r}: {said}"
        for name, value in change.options.items()
        if (said := affects({name: value}))
    )


def _as_change(settings: Mapping[str, Any]) -> Change:
    """`aten` and `store` are kernlint's own, and take operators with commas between them."""
    levers = {name: str(value).split(",") for name, value in settings.items() if name in ("aten", "store")}
    options = {name: value for name, value in settings.items() if name not in levers}
    return from_document({**to_document(Change(options)), **levers})


def proposed(report: Report, aim: Aim, waits_on_host: bool | None) -> list[Candidate]:
    """The most promising first."""
    return [
        Candidate(
            "remedy",
            offer.change,
            cures=frozenset(finding.fingerprint for finding in offer.findings),
            conditions=(f"{offer.change}: {offer.caveat}",) if offer.caveat else (),
            promise=offer.promise,
        )
        for offer in proposals(report.program, report.findings, aim, waits_on_host)
    ]
