"""The variants to try, before anything is known about them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

from kernlint.cache import digest
from kernlint.engine.result import Report
from kernlint.experiment.verify.request import Request
from kernlint.inductor.releases import stated_release
from kernlint.inductor.settings import CUDA_GRAPHS, affects
from kernlint.model.verification import Aim, Kind
from kernlint.probe.changes.change import KINDS, Change
from kernlint.probe.changes.rewrite import Rewrite
from kernlint.probe.changes.scopes import ScopedEdit
from kernlint.probe.redaction import shown_command
from kernlint.remedy.fixes import as_user_error, for_release
from kernlint.remedy.proposals.proposal import Proposal
from kernlint.remedy.proposals.ranking import ranked_proposals


class Stage(IntEnum):
    """Of a search, in order."""

    ASKED = 0  # by the user
    ALONE = 1
    UNDER_CUDA_GRAPHS = 2
    EXTENDED = 3  # more alone, since nothing has been found
    COMBINED = 4
    SECOND_LOOK = 5


@dataclass(frozen=True)
class Variant:
    kind: Kind
    change: Change
    command: tuple[str, ...] | None = None  # in place of the baseline's
    cures: frozenset[str] = frozenset()  # the fingerprints of the findings that it is meant for
    conditions: tuple[str, ...] = ()  # what a user must know before taking it
    expected_gain: float = 0
    parent: Variant | None = None
    addition: Variant | None = None  # what it adds to its parent
    id: str = "baseline"
    stage: Stage = Stage.ASKED

    @cached_property
    def key(self) -> str:
        """Names its folder. It depends on what runs alone, so a resumed verification finds it again."""
        what = [self.change.options, self.change.apply_keywords, self.command]
        return "baseline" if self.kind == "baseline" else digest(json.dumps(what, sort_keys=True))[:10]

    @property
    def title(self) -> str:
        if self.kind == "baseline":
            return "as it is"
        return shown_command(self.command) if self.command else str(self.change)

    @property
    def added(self) -> Change:
        return self.change - self.parent.change if self.parent else self.change

    @property
    def depth(self) -> int:
        return 1 + self.parent.depth if self.parent else 0

    @property
    def replays_graphs(self) -> bool:
        return bool(self.change.options.get(CUDA_GRAPHS))

    @property
    def rewrites(self) -> bool:
        return bool(self.change.of(Rewrite))

    @property
    def can_be_previewed(self) -> bool:
        return not any(edit.is_decided_by_timing for edit in self.added)

    def on_top_of(self, parent: Variant) -> Variant | None:
        """None if they contradict each other, or this adds nothing."""
        merged = parent.change.combine(self.change)
        if merged is None or merged in (parent.change, self.change):
            return None
        conditions = tuple(dict.fromkeys((*parent.conditions, *self.conditions)))
        return Variant("combination", merged, None, parent.cures | self.cures, conditions, 0, parent, self)


BASELINE = Variant("baseline", Change())


def asked_for(request: Request, torch_version: str | None) -> list[Variant]:
    release, variants = stated_release(torch_version or ""), []
    for change in map(as_change, request.settings):
        said = ((f"{name}={value!r}", affects({name: value})) for name, value in change.options.items())
        conditions = tuple(f"{setting}: {effect}" for setting, effect in said if effect)
        variants.append(Variant("setting", for_release(change, release), conditions=conditions))
    return [*variants, *(Variant("against", Change(), command) for command in request.against)]


def as_change(given: Mapping[str, Any]) -> Change:
    """Any name but those of the kinds that take a list is one of torch's settings."""
    lists = {name: given[name] for name in given if name in KINDS and issubclass(KINDS[name], ScopedEdit)}
    with as_user_error():
        return Change({name: value for name, value in given.items() if name not in lists}, **lists)


def _conditions(proposal: Proposal) -> tuple[str, ...]:
    """Those of a rewrite are added once it is known to have matched."""
    is_plain = proposal.caveat and not proposal.change.of(Rewrite)
    return (f"{proposal.change}: {proposal.caveat}",) if is_plain else ()


def proposed(report: Report, aim: Aim, waits_on_host: bool | None) -> list[Variant]:
    """The most promising first."""
    return [
        Variant(
            "remedy",
            proposal.change,
            cures=frozenset(finding.fingerprint for finding in proposal.findings),
            conditions=_conditions(proposal),
            expected_gain=proposal.expected_gain,
        )
        for proposal in ranked_proposals(report.program, report.findings, aim, waits_on_host)
    ]
