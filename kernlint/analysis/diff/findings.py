"""Which findings are new or clearly worse than those of an earlier run. Baselines and `diff` both ask."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from kernlint.cache import digest
from kernlint.model.config import Evidence
from kernlint.model.finding import SEVERITIES, Finding, Severity
from kernlint.model.graph import Graph
from kernlint.text import format_bytes, format_time

# Worse by this factor is clearly worse, unless the growth is tiny in itself.
_CLEARLY = 1.25
_LEAST_TIME_US = 10
_LEAST_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class FindingRecord:
    """What is remembered of a finding. It holds no generated name, path or line."""

    fingerprint: str
    rule: str
    severity: Severity
    evidence: Evidence
    message: str
    origin: str | None  # of the operations that its kernel came from; it outlasts a change of sizes
    occurrences: int
    time_us: float | None
    time_evidence: Evidence
    memory_bytes: int | None


@dataclass(frozen=True, slots=True)
class FindingChanges:
    """Findings are named by their index in the list that was compared."""

    new: tuple[int, ...]
    worse: dict[int, str]  # and how
    same: tuple[int, ...]
    gone: tuple[int, ...]  # of the earlier list


def record_of(finding: Finding, graph: Graph | None) -> FindingRecord:
    kernel = graph.kernel(finding.kernel) if graph and finding.kernel else None
    origin = None
    if graph and kernel and kernel.source_ops:
        origin = digest(str(graph.phase), kernel.kind, *sorted(set(kernel.source_ops)))[:16]
    return FindingRecord(
        finding.fingerprint,
        finding.rule,
        finding.severity,
        finding.evidence,
        finding.message,
        origin,
        # Outside the graphs a place is a line, and splitting a statement makes more of them.
        sum(bool(place.graph) for place in finding.occurrences) or 1,
        finding.cost.time_us,
        finding.cost.evidence,
        finding.cost.memory_bytes,
    )


def compare_findings(
    before: Sequence[FindingRecord], after: Sequence[FindingRecord], step_has_shrunk: bool = False
) -> FindingChanges:
    """Each earlier finding accounts for at most one later one.

    In a smaller step a note can become a warning at the same cost, which is not worse.
    """
    earlier: dict[int, int] = {}
    keys: tuple[Callable[[FindingRecord], Hashable], ...] = (
        lambda record: record,
        lambda record: record.fingerprint,
        lambda record: record.origin and (record.rule, record.origin),
        # Another torch release may word the kernel differently, and move a ratio in the message a little.
        lambda record: (record.rule, re.sub(r"\d+\.\d+", "", record.message)),
    )
    unmatched = set(range(len(before)))
    spreading = _places_by_rule(after) - _places_by_rule(before)

    def worsening(then: int, now: int) -> str | None:
        was = before[then]
        has_cost = was.time_us is not None or was.memory_bytes is not None
        if step_has_shrunk and has_cost and was.severity == "note":
            was = replace(was, severity="warning")
        return _worsening(was, after[now], after[now].rule in spreading)

    # A finding counts as worse only if no earlier one like it, and as bad, is left over.
    for may_be_worse, key in itertools.product((False, True), keys):
        waiting: dict[Hashable, list[int]] = defaultdict(list)
        for index in sorted(unmatched, key=lambda i: (_size(before[i]), i), reverse=True):
            waiting[key(before[index])].append(index)
        for index in sorted(range(len(after)), key=lambda i: _size(after[i]), reverse=True):
            alike = waiting[key(after[index])] if index not in earlier and key(after[index]) else []
            match = next((i for i in alike if may_be_worse or not worsening(i, index)), None)
            if match is not None:
                earlier[index] = match
                alike.remove(match)
                unmatched.remove(match)
    worse = {now: how for now, then in sorted(earlier.items()) if (how := worsening(then, now))}
    return FindingChanges(
        new=tuple(index for index in range(len(after)) if index not in earlier),
        worse=worse,
        same=tuple(sorted(earlier.keys() - worse.keys())),
        gone=tuple(sorted(unmatched)),
    )


def _size(record: FindingRecord) -> tuple[int, float, int]:
    return SEVERITIES.index(record.severity), record.time_us or 0, record.memory_bytes or 0


def _places_by_rule(records: Sequence[FindingRecord]) -> Counter[str]:
    places: Counter[str] = Counter()
    for record in records:
        places[record.rule] += record.occurrences
    return places


def _worsening(then: FindingRecord, now: FindingRecord, spreading: bool) -> str | None:
    """Unless its rule is `spreading`, a finding with more places has only taken over those of another."""
    if SEVERITIES.index(now.severity) > SEVERITIES.index(then.severity):
        return f"it was a {then.severity}"
    if _grew(then.memory_bytes, now.memory_bytes, _LEAST_BYTES):
        return f"its cost grew from {format_bytes(then.memory_bytes)} to {format_bytes(now.memory_bytes)}"
    # Better evidence changes a cost without anything having become worse.
    alike = (then.evidence, then.time_evidence) == (now.evidence, now.time_evidence)
    if alike and _grew(then.time_us, now.time_us, _LEAST_TIME_US):
        return f"its cost grew from {format_time(then.time_us)} to {format_time(now.time_us)}"
    if spreading and _grew(then.occurrences, now.occurrences, 1):
        return f"it occurs in {now.occurrences} places, up from {then.occurrences}"
    return None


def _grew(then: float | None, now: float | None, least: float) -> bool:
    return then is not None and now is not None and now > _CLEARLY * then and now - then >= least
